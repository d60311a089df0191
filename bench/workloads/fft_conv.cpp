#include "harness.h"

using namespace snug;

namespace {

void measure(const Tensor& signal, const Tensor& kernel, ConvMode mode, bench::Timing timing = {}) {
  bench::Measurement measurement(fmt::format("fft_conv {}x{}x{} {}", signal.shape(0), signal.shape(1),
                                             signal.shape(2),
                                             mode == ConvMode::circular ? "circular" : "causal"));
  // The kernel is an input, so its transform is timed too, as the peer's is.
  const auto step = [mode](const Tensor& x, const Tensor& k) { return fft_conv(x, k, mode); };
  measurement.of_graph(measurement.capture({}, step, signal, kernel), {signal, kernel}, timing);
}

}  // namespace

SNUG_WORKLOAD(fft_conv) {
  measure(rand({140'000, 4, 4096}, bf16), rand({4, 4096}), ConvMode::circular, {.runs = 5});
  for (const auto& [batch, length] :
       {std::pair{64, 256}, {64, 1024}, {64, 4096}, {16, 16384}, {4, 65536}, {1, 262144}}) {
    const Tensor signal = randn({batch, 768, length}, bf16);
    const Tensor kernel = randn({768, length});
    measure(signal, kernel, ConvMode::circular);
    measure(signal, kernel, ConvMode::causal);
  }
}

SNUG_WORKLOAD(fft_conv_backward) {
  const Tensor signal = randn({64, 768, 4096}, bf16);
  const Tensor kernel = randn({768, 4096});
  const Tensor upstream = randn(signal.shape(), bf16);
  const auto step = [](const Tensor& x, const Tensor& k, const Tensor& g) {
    // The result is returned, or the forward pass would be removed: neither gradient needs it.
    Tensor y;
    const auto loss = [&] {
      y = fft_conv(x, k, ConvMode::causal);
      // Hands `g` over as it is, as torch.autograd.grad does.
      return custom_gradient(
          {y, g}, [&] { return std::vector{zeros({}, x.device())}; },
          [](const Backward& backward) { return std::vector{backward.inputs[1]}; })[0];
    };
    const std::vector<Tensor> grads = value_and_grad(loss, {x, k}).grads;
    return std::tuple{y, grads[0], grads[1]};
  };
  bench::Measurement measurement("fft_conv_backward");
  measurement.of_graph(measurement.capture({}, step, signal, kernel, upstream), {signal, kernel, upstream});
}
