// A convolution of more than 2^31 elements, and an addition to its result, in little more memory than its
// input and output. The addition runs inside the convolution's kernel.

#include <cmath>

#include "common/command_line.h"
#include "common/report.h"

using namespace snug;

int main(int argc, char** argv) {
  int64_t batch = 140'000;
  int64_t channels = 4;
  int64_t length = 4096;
  return example::CommandLine(
             "Filters each channel of a bf16 signal by a kernel as long as it is, and adds 1.")
      .size("--batch", batch, "Signals")
      .size("--channels", channels, "Channels of each, with a kernel apiece")
      .size("--length", length, "Samples in a channel")
      .run(argc, argv, [&] {
        const Tensor kernel = randn({channels, length}) / std::sqrt(length);
        const Tensor signal = randn({batch, channels, length}, bf16);

        Pool pool;
        const auto filter = pool.capture(
            [&](const Tensor& x) {
              Tensor y = fft_conv(x, kernel, ConvMode::circular);
              y += 1;
              return y;
            },
            signal);
        return example::report(filter, {signal});
      });
}
