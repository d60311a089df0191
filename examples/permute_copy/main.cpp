// Changes the layout of a convolution's weights, with no memory beyond the two copies.

#include "common/command_line.h"
#include "common/report.h"

using namespace snug;

int main(int argc, char** argv) {
  int64_t kernel = 3;
  int64_t inputs = 2560;
  int64_t outputs = 1280;
  return example::CommandLine(
             "Turns (kernel, kernel, inputs, outputs) weights into (outputs, inputs, kernel, kernel).")
      .size("--kernel", kernel, "Its height and width")
      .size("--inputs", inputs, "Input channels")
      .size("--outputs", outputs, "Output channels")
      .run(argc, argv, [&] {
        const Tensor weights = randn({kernel, kernel, inputs, outputs});
        Pool pool;
        const auto relayout = pool.capture(
            [](const Tensor& w) {
              return contiguous(permute(w, {3, 2, 0, 1}));
            },
            weights);
        return example::report(relayout, {weights});
      });
}
