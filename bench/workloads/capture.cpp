// What capturing and replaying cost on the host. They have no peer.

#include "harness.h"

using namespace snug;

SNUG_WORKLOAD(capture) {
  const Tensor x = randn({64, 256});
  const auto chain = [](Tensor t) {
    for (int i = 0; i < 500; ++i) t = sin(t + i);
    return t;
  };
  const auto measure = [&](const std::string& name, const auto& step) {
    // Warms the kernel cache, so that `first_s` is the time of a capture and a replay.
    if (!bench::only_plans()) Pool(default_device()).capture(step, x);
    bench::Measurement measurement("capture 1000 ops: " + name);
    measurement.of_graph(measurement.capture({}, step, x), {x});
  };
  measure("pointwise", chain);

  const Tensor w = randn({256, 256}) / 16;
  const Tensor bias = randn({256});
  const auto layers = [&](Tensor t) {
    for (int i = 0; i < 200; ++i) t = layer_norm(t + relu(matmul(t, w) + bias));
    return t;
  };
  measure("layers", layers);
}
