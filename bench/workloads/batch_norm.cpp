// Batch norm as a user writes it, from mean and var, with its gradients: for each shape of ResNet-50, in both
// layouts.

#include "harness.h"

using namespace snug;

namespace {

/// The channels and the side of each image that ResNet-50 normalises.
constexpr std::array<std::pair<int64_t, int64_t>, 12> resnet50_images = {{{64, 112},
                                                                          {64, 56},
                                                                          {256, 56},
                                                                          {128, 56},
                                                                          {128, 28},
                                                                          {512, 28},
                                                                          {256, 28},
                                                                          {256, 14},
                                                                          {1024, 14},
                                                                          {512, 14},
                                                                          {512, 7},
                                                                          {2048, 7}}};
constexpr int64_t batch = 128;

// Forward, x is read twice and y written. Backward, x and y's gradient are read twice, and x's written.
constexpr int64_t passes = 3 + 5;
// What is allowed besides, for launches.
constexpr double allowance_ms = 0.005;

/// Stands for the layers after the norm, which read its result before they give its gradient. It does no
/// work, but keeps the forward pass from being fused with the backward one.
class LaterLayers final : public Op {
 public:
  std::string name() const override { return "later_layers"; }
  void reference(const Operands& /*host*/) const override {}
  std::unique_ptr<Launch> prepare(const Operands& /*operands*/, const Target& /*target*/) const override {
    struct Nothing final : Launch {
      void enqueue(const Addresses& /*at*/) const override {}
    };
    return std::make_unique<Nothing>();
  }
};

/// In bytes a second, read and written together.
double copy_bandwidth() {
  if (bench::only_plans()) return 0;
  const Tensor source = zeros({int64_t{1} << 28}), target = empty_like(source);
  double best_ms = HUGE_VAL;
  const bench::Turn turn;
  for (int run = 0; run < 10; ++run) best_ms = std::min(best_ms, time_ms([&] { target.assign(source); }));
  return 2e3 * static_cast<double>(source.nbytes()) / best_ms;
}

void measure(int64_t channels, int64_t side, bool channels_last, double bandwidth) {
  const Shape shape = channels_last ? Shape{batch, side, side, channels} : Shape{batch, channels, side, side};
  const Shape per_channel = channels_last ? Shape{channels} : Shape{channels, 1, 1};
  const Axes axes = channels_last ? Axes{0, 1, 2} : Axes{0, 2, 3};
  const Tensor x = randn(shape, bf16), upstream = randn(shape, bf16);
  const Tensor weight = randn(per_channel), bias = randn(per_channel);
  const auto later_layers = [&](const Backward& b) {
    run(std::make_shared<LaterLayers>(), b.inputs, {upstream});
    return std::vector{upstream};
  };
  const auto step = [&] {
    Tensor y;
    const auto loss = [&] {
      const Tensor wide = x.to(f32);
      y = ((wide - mean(wide, axes, true)) * (rsqrt(var(wide, axes, true) + 1e-5) * weight) + bias).to(bf16);
      return custom_gradient(
          {y}, [] { return std::vector{zeros({})}; }, later_layers)[0];
    };
    std::vector<Tensor> results = value_and_grad(loss, {x, weight, bias}).grads;
    results.push_back(y);
    return results;
  };

  bench::Measurement measurement(
      fmt::format("batch_norm_{}_{}x{}x{}", channels_last ? "nhwc" : "nchw", channels, side, side));
  const auto graph = measurement.capture({}, step);
  measurement.set_traffic(passes * x.nbytes(), bandwidth, allowance_ms);
  const auto check = [&] { bench::require_verified(graph, {}, 0x1p24); };
  measurement.of_step([&] { graph(); }, check, {.inner = 10});
}

}  // namespace

SNUG_WORKLOAD(batch_norm) {
  const double bandwidth = copy_bandwidth();
  for (const bool channels_last : {true, false}) {
    for (const auto& [channels, side] : resnet50_images) measure(channels, side, channels_last, bandwidth);
  }
}
