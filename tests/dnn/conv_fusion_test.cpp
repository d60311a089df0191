// The elementwise ops that run inside a convolution.

#include <snug/snug.h>

#include <algorithm>

#include "support/emulator.h"
#include "support/fixtures.h"
#include "support/optimized.h"

namespace snug::test {
namespace {

using List = std::vector<Tensor>;

/// The images, the weight, the bias and a residual.
List operands(const Shape& images, int64_t outputs, int64_t groups, DType dtype, bool channels_last) {
  const auto laid_out = [&](const Shape& s, double range) {
    const Tensor t = sample(channels_last ? Shape{s[0], s[2], s[3], s[1]} : s, dtype, {-range, range});
    return channels_last ? moveaxis(t, 3, 1) : t;
  };
  return {laid_out(images, 1), laid_out({outputs, images[1] / groups, 3, 3}, 0.2), sample({outputs}, dtype),
          laid_out({images[0], outputs, images[2], images[3]}, 1)};
}

Tensor layer(const List& in) {
  return conv2d(in[0], in[1], in[2], {.padding = 1, .groups = in[0].shape(1) / in[1].shape(1)});
}

/// An elementwise result is contiguous, so `finish` gets the layer and the residual in the order of their
/// memory.
template <class Finish>
detail::FlatStep layer_then(Finish finish) {
  return [finish](List& in) {
    const auto stored = [&](const Tensor& t) { return in[0].is_contiguous() ? t : moveaxis(t, 1, 3); };
    return List{finish(stored(layer(in)), stored(in[3]))};
  };
}

/// The sum may be rounded the other way, and so may each value after it.
Tolerance after_roundings(DType dtype) { return {.roundings = 32 + 3 * epsilon(dtype) / epsilon(f32)}; }

testing::AssertionResult runs_as_one_kernel(const detail::FlatStep& step, List inputs) {
  const std::vector<std::string> names = kernels_of(step, inputs);
  if (names.size() != 1) return testing::AssertionFailure() << testing::PrintToString(names);
  const detail::FlatStep emulated = fused(step, inputs);
  const Tensor expected = step(inputs)[0];
  const EmulatedGpu gpu;
  return close(emulated(inputs)[0], expected, after_roundings(inputs[0].dtype()));
}

const detail::FlatStep residual_block =
    layer_then([](const Tensor& y, const Tensor& skip) { return relu(skip + y); });

TEST(ConvFusionKernel, AddsTheBiasAndTheResidual) {
  EXPECT_TRUE(runs_as_one_kernel(residual_block, operands({2, 16, 9, 11}, 24, 1, bf16, true)));
}

TEST(ConvFusionKernel, DepthwiseTakesAnyShortEpilogueInBothLayouts) {
  const detail::FlatStep step =
      layer_then([](const Tensor& y, const Tensor& skip) { return (silu(y) * 0.5 + skip).to(f32); });
  EXPECT_TRUE(runs_as_one_kernel(step, operands({2, 12, 9, 11}, 12, 12, f16, true)));
  EXPECT_TRUE(runs_as_one_kernel(step, operands({2, 12, 9, 12}, 12, 12, f32, false)));
}

TEST(ConvFusionPlan, ANetworkWrittenChannelsFirstKeepsNoActivationApart) {
  const auto step = [](const Tensor& x, const Tensor& w, const Tensor& bias) {
    const Tensor h = relu(conv2d(x, w, bias, {.padding = 1}));
    return mean(conv2d(relu(h + conv2d(h, w, bias, {.padding = 1})), w), {2, 3});
  };
  const Plan planned = plan(step, Spec{{8, 64, 56, 56}, bf16}, Spec{{64, 64, 3, 3}, bf16}, Spec{{64}, bf16});
  const auto has_relu = [](const PlannedKernel& kernel) { return kernel.name.ends_with("relu"); };
  EXPECT_EQ(std::ranges::count_if(planned.kernels, has_relu), 2);
  for (const PlannedKernel& kernel : planned.kernels)
    EXPECT_TRUE(!has_relu(kernel) || (kernel.name.starts_with("conv") && kernel.implementation == "cuDNN"))
        << kernel.name;
}

TEST(ConvFusionPlan, AGradientTakesNoEpilogueThatWouldKeepItFromCudnn) {
  const auto step = [](const Tensor& x, const Tensor& w) {
    return value_and_grad([&] { return sum(square(conv2d(relu(x), w))); }, {x}).grads[0];
  };
  const Plan planned = plan(step, Spec{{8, 64, 56, 56}, bf16}, Spec{{64, 64, 3, 3}, bf16});
  EXPECT_EQ(std::ranges::count(planned.kernels, "conv_backward_input", &PlannedKernel::name), 1)
      << kernel_table(planned);
}

SNUG_SUITE(ConvFusion, (std::array{Mode::cpu_captured, Mode::gpu_captured}));

TEST_P(ConvFusion, GivesTheEagerResult) {
  const detail::FlatStep bias_only = [](List& in) { return List{layer(in)}; };
  for (const bool channels_last : {false, true}) {
    for (const detail::FlatStep& step : {residual_block, bias_only}) {
      EXPECT_TRUE(list_matches_reference(step, operands({2, 32, 9, 11}, 64, 1, bf16, channels_last),
                                         after_roundings(bf16)));
    }
  }
}

TEST_P(ConvFusion, MayOverwriteItsResidualButNotItsInput) {
  const auto step = [](List& in) {
    const auto stored = [](const Tensor& t) { return moveaxis(t, 1, 3); };
    stored(in[3]).assign(relu(stored(layer(in)) + stored(in[3])));
    stored(in[0]).assign(relu(stored(layer(in))));
    return List{};
  };
  for (const int64_t groups : {1, 32})
    EXPECT_TRUE(
        list_matches_reference(step, operands({2, 32, 9, 11}, 32, groups, f16, true), after_roundings(f16)));
}

TEST_P(ConvFusion, ReluKeepsANan) {
  List in = operands({2, 32, 9, 11}, 64, 1, bf16, true);
  select(in[2], 0, 5).assign(NAN);
  const Tensor y = call_list(residual_block, mirror(in, device()))[0];
  EXPECT_EQ(sum(isnan(y)).item<int64_t>(), y.size() / 64);
}

}  // namespace
}  // namespace snug::test
