#include "harness.h"

using namespace snug;

SNUG_WORKLOAD(linear_cross_entropy) {
  const Tensor x = randn({32768, 4096}, bf16);
  const Tensor weight = randn({128256, 4096}, bf16) / 64;
  const Tensor labels = randint(0, 128256, {32768});
  const auto step = [&] {
    const auto [loss, grads] =
        value_and_grad([&] { return linear_cross_entropy(x, weight, labels); }, {x, weight});
    return std::tuple(loss, grads[0], grads[1]);
  };
  bench::Measurement measurement("linear_cross_entropy");
  Pool pool(default_device(), {.budget = 6_GiB});
  measurement.of_graph(pool.capture(step), {}, {.runs = 5});
}
