#include "harness.h"

using namespace snug;

SNUG_WORKLOAD(linear_cross_entropy) {
  const Tensor x = randn({32768, 4096}, bf16);
  const Tensor weight = randn({128256, 4096}, bf16) /= 64;
  const Tensor labels = randint(0, 128256, {32768});
  const auto measure = [&](const std::string& variant, const std::function<Tensor()>& loss) {
    const auto step = [&] {
      const auto [value, grads] = value_and_grad(loss, {x, weight});
      return std::tuple(value, grads[0], grads[1]);
    };
    bench::Measurement measurement("linear_cross_entropy", variant);
    measurement.of_graph(measurement.capture({.budget = 6_GiB}, step), {}, {.runs = 5});
  };
  measure("snug", [&] { return linear_cross_entropy(x, weight, labels); });
  measure("snug: plain ops, tiled by the planner",
          [&] { return cross_entropy(matmul(x, transpose(weight)), labels); });
}
