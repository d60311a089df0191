// What eager calls cost, where the host and not the GPU sets the pace.

#include "harness.h"

using namespace snug;

namespace {

void require_close(const Tensor& got, const Tensor& expected, double tolerance) {
  const auto error = max(abs(got.to(Device::cpu()) - expected)).item<double>();
  if (!(error <= tolerance)) throw Error(fmt::format("the result is off by {}", error));
}

/// Each timing is of 1,000 calls, so its milliseconds are the microseconds of one.
void small_sums() {
  const Tensor a = randn({64}), b = randn({64});
  const auto calls = [&] {
    for (int i = 0; i < 1000; ++i) a + b;
  };
  const auto check = [&] { require_close(a + b, a.to(Device::cpu()) + b.to(Device::cpu()), 0); };
  bench::Measurement("eager: 1000 sums of 64").of_step(calls, check);
}

/// Every call has a length of its own. The first four, which are not timed, may compile.
void new_lengths() {
  const Tensor tokens = randn({1024, 64}) / 8;
  const auto weights = [](const Tensor& x) { return softmax(matmul(x, transpose(x))); };
  int64_t length = 100;
  const auto call = [&] { weights(slice(tokens, 0, 0, length += 37)); };
  const auto check = [&] {
    const Tensor x = slice(tokens, 0, 0, length);
    require_close(weights(x), weights(x.to(Device::cpu())), 1e-6);
  };
  bench::Measurement("eager: softmax at a new length").of_step(call, check);
}

}  // namespace

SNUG_WORKLOAD(eager) {
  small_sums();
  new_lengths();
}
