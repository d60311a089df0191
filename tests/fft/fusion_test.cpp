// The elementwise ops that run inside a convolution's kernel.

#include <snug/snug.h>

#include "support/emulator.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

using enum ConvMode;

constexpr Tolerance staged{.roundings = 48};

/// A gate on either side, a skip connection and a bias, with casts at both ends.
Tensor gated(const Tensor& x, const Tensor& k, const Tensor& gate, const Tensor& bias) {
  return ((fft_conv(x.to(f32) * gate + 0.5, k, causal) + x * bias) * gate + bias).to(x.dtype());
}

std::vector<Tensor> gated_inputs(int64_t length) {
  return {sample({3, 2, length}, bf16), sample({2, length}), sample({3, 1, length}), sample({2, 1})};
}

SNUG_SUITE(FftFusion, eager_and_captured);

TEST_P(FftFusion, GivesTheSameResult) {
  const auto step = [](std::vector<Tensor>& in) { return std::vector{gated(in[0], in[1], in[2], in[3])}; };
  for (const int64_t length : {100, 1001, 20000}) {
    EXPECT_TRUE(list_matches_reference(step, gated_inputs(length), staged)) << length;
  }
}

TEST_P(FftFusion, WritesInPlaceOnlyWhereThatIsSafe) {
  const auto step = [](const Tensor& x, const Tensor& k, const Tensor& total) {
    total += fft_conv(x, k, same);
    x.assign(fft_conv(x, k, same));
  };
  EXPECT_TRUE(matches_reference(step, {sample({2, 20000}), sample({9}), sample({2, 20000})}, staged));
}

TEST(FftFusionPlan, IsOneKernelAndNoTemporary) {
  const Spec signal{{140000, 4, 4096}, bf16};
  const auto step = [](const Tensor& x, const Tensor& k, const Tensor& gate) {
    const Tensor y = fft_conv(x * gate, k, circular) * gate;
    return y += 1;
  };
  const Plan planned = plan(step, signal, Spec{{4, 4096}}, signal);
  EXPECT_EQ(planned.kernels.size(), 1);
  EXPECT_LT(planned.arena, 1_MiB);
}

/// Keeps ops instead of running them.
class Recorder final : public detail::Tracer {
 public:
  std::shared_ptr<Storage> allocate(Device device, int64_t bytes) override {
    return eager().allocate(device, bytes);
  }
  void record(Node node) override { nodes.push_back(std::move(node)); }
  bool defers() const override { return false; }
  void require_values(const Tensor& /*tensor*/, std::string_view /*action*/) const override {}

  std::vector<Node> nodes;
};

// Captures are not emulated, so this makes the offers that the fold pass would.
TEST(FftFusionKernel, RunsWhatItAbsorbed) {
  for (const int64_t length : {100, 1001}) {
    const std::vector<Tensor> in = gated_inputs(length);
    const auto step = [&] { return (fft_conv(in[0] * in[2] + 0.5, in[1], causal) * in[2] + in[3]).to(bf16); };
    const Tensor expected = step();
    Recorder recorder;
    const Tensor result = [&] {
      const detail::TracerScope scope(recorder);
      return step();
    }();
    ASSERT_EQ(recorder.nodes.size(), 6);
    Node node = recorder.nodes[2];
    for (const size_t before : {1, 0})
      node = node.op->absorb_producer(node, 0, recorder.nodes[before]).value();
    for (const size_t after : {3, 4, 5})
      node = node.op->absorb_consumer(node, 0, recorder.nodes[after]).value();
    EmulatedGpu().record(node);
    EXPECT_TRUE(close(result, expected, staged)) << length;
  }
}

}  // namespace
}  // namespace snug::test
