// The elementwise ops that run inside a convolution's kernel.

#include <snug/snug.h>

#include "support/emulator.h"
#include "support/fixtures.h"
#include "support/optimized.h"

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

using List = std::vector<Tensor>;

/// Whether the step becomes so many kernels, which give its eager result on the emulator.
testing::AssertionResult runs_fused(const detail::FlatStep& step, List inputs, size_t kernels) {
  const std::vector<std::string> names = kernels_of(step, inputs);
  if (names.size() != kernels) return testing::AssertionFailure() << testing::PrintToString(names);
  const detail::FlatStep emulated = fused(step, inputs);
  const Tensor expected = step(inputs)[0];
  const EmulatedGpu gpu;
  return close(emulated(inputs)[0], expected, staged);
}

TEST(FftFusionKernel, RunsWhatItAbsorbed) {
  const auto step = [](List& in) {
    return List{(fft_conv(in[0] * in[2] + 0.5, in[1], causal) * in[2] + in[3]).to(bf16)};
  };
  for (const int64_t length : {100, 1001}) EXPECT_TRUE(runs_fused(step, gated_inputs(length), 1)) << length;
}

TEST(FftFusionKernel, FindsASpectrumAmongTheLoopsOperands) {
  const auto step = [](List& in) {
    const KernelSpectrum spectrum(in[1], 100, causal);
    return List{fft_conv(in[0] * in[2], spectrum) * in[2] + in[3]};
  };
  EXPECT_TRUE(runs_fused(step, gated_inputs(100), 2));
}

TEST(FftFusionKernel, RoundsItsResultBeforeTheEpilogue) {
  List in = gated_inputs(100);
  const auto step = [](List& given) { return List{fft_conv(given[0], given[1], causal).to(f16) * 2}; };
  ASSERT_EQ(kernels_of(step, in).size(), 1);
  const detail::FlatStep emulated = fused(step, in);
  const Tensor got = [&] {
    const EmulatedGpu gpu;
    return emulated(in)[0];
  }();
  EXPECT_TRUE(equal(got, got.to(bf16).to(f16)));
}

TEST(FftFusionPlan, TilesAnOpWithItsLoops) {
  const auto step = [](const Tensor& x, const Tensor& k, const Tensor& gate) {
    return sum(softmax(fft_conv(x * gate, k, causal) * gate, -1) * fft_conv(x, k, same), {1, 2});
  };
  const List in = {sample({64, 2, 256}), sample({2, 256}), sample({64, 1, 256})};
  const PoolOptions tight{.budget = plan({.budget = 0}, step, in[0], in[1], in[2]).peak};
  const auto graph = Pool(Device::cpu(), tight).capture(step, in[0], in[1], in[2]);
  EXPECT_GT(std::ranges::count(graph.plan().kernels, "multiply+fft_conv+multiply", &PlannedKernel::name), 1);
  EXPECT_TRUE(close(graph(in[0], in[1], in[2]), step(in[0], in[1], in[2]), staged));
}

}  // namespace
}  // namespace snug::test
