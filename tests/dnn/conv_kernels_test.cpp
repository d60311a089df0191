// The three passes of the convolution op against the reference, on every path that a GPU can take.

#include <snug/bytes.h>
#include <snug/pointwise.h>
#include <snug/views.h>

#include "conv/as_product.h"
#include "conv/conv_op.h"
#include "conv/library.h"
#include "support/emulator.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

using conv::ConvOp;
using conv::Pass;
using conv::Window;

constexpr std::array passes = {Pass::x, Pass::w, Pass::y};

struct Case {
  Shape x, w;
  Window down, across;
  DType dtype = f32;
  bool channels_last = false;
  /// Reverses the batch, which cuDNN cannot follow.
  bool backwards = true;
  bool tf32 = false;
  bool winograd = false;

  conv::Settings settings(Pass pass) const { return {pass, {down, across}, tf32, winograd}; }

  /// Samples for the inputs, and new storage for the output.
  Operands operands(Pass pass) const {
    const auto size = [&](int axis, const Window& window) {
      return (x[axis] + window.padding_before + window.padding_after - (w[axis] - 1) * window.dilation - 1) /
                 window.stride +
             1;
    };
    Operands result;
    for (const Shape& shape : {x, w, Shape{x[0], w[0], size(2, down), size(3, across)}}) {
      const Tensor t = sample(shape, dtype).with_layout(conv::packed_layout(shape, channels_last));
      const bool is_output = result.outputs.empty() && std::ssize(result.inputs) == static_cast<int>(pass);
      (is_output ? result.outputs : result.inputs).push_back(backwards ? flip(t, 0) : t);
    }
    return result;
  }
};

class ConvKernels : public ModeTest {
 protected:
  static testing::AssertionResult all_passes_match(const Case& c) {
    for (const Pass pass : passes) {
      const auto op = std::make_shared<ConvOp>(c.settings(pass));
      const Operands operands = c.operands(pass);
      const auto step = [&, layout = operands.outputs[0].layout()](const std::vector<Tensor>& in) {
        std::vector result = {empty(layout.shape, c.dtype, in[0].device()).with_layout(layout)};
        run(op, in, result);
        return result;
      };
      testing::AssertionResult result = list_matches_reference(
          step, operands.inputs,
          {.roundings = op->relative_error(operands) / epsilon(compute_dtype(c.dtype))});
      if (!result) return result << " in " << op->name() << " of " << dtype_name(c.dtype);
    }
    return testing::AssertionSuccess();
  }
};
SNUG_RUN_IN(ConvKernels, kernel_modes);

TEST_P(ConvKernels, ProductsTakeGroupsStridesDilationAndPadding) {
  EXPECT_TRUE(all_passes_match({{3, 10, 17, 23}, {14, 5, 3, 2}, {2, 1, 1, 1}, {3, 2, 4, 0}}));
}

TEST_P(ConvKernels, ProductsSpanSeveralTilesWithChannelsLast) {
  EXPECT_TRUE(all_passes_match({{2, 70, 5, 9}, {66, 70, 1, 2}, {}, {1, 1, 1, 0}, bf16, true}));
}

TEST_P(ConvKernels, ProductsShareLongSumsAmongBlocks) {
  EXPECT_TRUE(all_passes_match({{2, 1, 1, 700}, {3, 1, 1, 40}, {}, {}, f64}));
}

TEST_P(ConvKernels, DepthwiseIsCausalInBothLayouts) {
  EXPECT_TRUE(all_passes_match({{3, 2, 1, 11008}, {2, 1, 1, 3}, {}, {1, 1, 2, 0}, bf16}));
  EXPECT_TRUE(all_passes_match({{2, 37, 1, 601}, {37, 1, 1, 4}, {}, {1, 1, 3, 0}, f32, true}));
}

TEST_P(ConvKernels, DepthwiseTakesStridesDilationAndSeveralOutputsForAChannel) {
  EXPECT_TRUE(all_passes_match({{2, 3, 9, 45}, {6, 1, 3, 2}, {1, 2, 2, 2}, {2, 3, 1, 1}, f16}));
}

TEST_P(ConvKernels, ProductsMoveWholeWords) {
  const Window same{1, 1, 1, 1};
  EXPECT_TRUE(all_passes_match({{2, 16, 13, 12}, {104, 16, 3, 3}, same, {2, 1, 1, 1}, f16, true}));
  EXPECT_TRUE(all_passes_match({{2, 40, 9, 8}, {36, 40, 2, 3}, {}, same, f32, true}));
  EXPECT_TRUE(all_passes_match({{3, 3, 11, 16}, {40, 3, 3, 3}, same, same, bf16}));
  EXPECT_TRUE(all_passes_match({{2, 34, 7, 12}, {70, 34, 1, 3}, {}, same, f32}));
}

TEST_P(ConvKernels, ProductsTakeStridesThatSkipPositions) {
  EXPECT_TRUE(all_passes_match({{2, 3, 14, 21}, {5, 3, 2, 4}, {4, 2, 0, 1}, {6, 4, 5, 3}, f16, true}));
  EXPECT_TRUE(all_passes_match({{2, 2, 1, 90}, {2, 1, 1, 3}, {}, {40, 1, 0, 0}}));
}

TEST_P(ConvKernels, DepthwiseHoldsSquareKernelsInTilesOfAnySize) {
  const Window same{1, 1, 3, 3}, halving{2, 1, 1, 1};
  EXPECT_TRUE(all_passes_match({{2, 40, 13, 17}, {40, 1, 7, 7}, same, same, bf16, true}));
  EXPECT_TRUE(all_passes_match({{16, 256, 61, 59}, {256, 1, 3, 3}, halving, halving, f16, true}));
  EXPECT_TRUE(all_passes_match({{9, 200, 43, 32}, {200, 1, 3, 5}, {1, 2, 2, 2}, halving}));
}

TEST_P(ConvKernels, DepthwiseTakesLargeKernelsByRows) {
  EXPECT_TRUE(all_passes_match({{2, 6, 25, 30}, {6, 1, 9, 9}, {2, 1, 4, 4}, {1, 11, 40, 45}, f32, true}));
  EXPECT_TRUE(all_passes_match({{2, 2, 20, 28}, {4, 1, 3, 12}, {5, 1, 1, 1}, {6, 1, 3, 3}, f64}));
}

SNUG_SUITE(ConvAsProduct, (std::array{Mode::emulated, Mode::gpu}));

TEST_P(ConvAsProduct, GivesTheConvolutionAndItsEpilogue) {
  const Window same{1, 1, 1, 1};
  for (const Case& c : {Case{{2, 16, 4, 5}, {48, 16, 3, 3}, same, same, f16, true, false},
                        Case{{1, 8, 7, 9}, {40, 8, 2, 3}, {2, 1, 0, 1}, {1, 2, 3, 0}, bf16, true, false},
                        Case{{2, 24, 6, 6}, {32, 24, 1, 1}, {2, 1, 0, 0}, {2, 1, 0, 0}, f16, true, false},
                        Case{{3, 24, 9, 5}, {16, 24, 1, 1}, {}, {}, f16, true, false},
                        Case{{2, 32, 24, 40}, {3, 32, 3, 3}, same, same, f16, true, false},
                        Case{{1, 24, 7, 5}, {8, 24, 2, 3}, {1, 3, 0, 4}, {}, bf16, true, false},
                        Case{{3, 16, 1, 1}, {1, 16, 3, 3}, same, same, f16, true, false}}) {
    const auto op = std::make_shared<ConvOp>(c.settings(Pass::y));
    Operands host = c.operands(Pass::y);
    const Tensor y = host.outputs[0], bias = sample({y.shape(1), 1, 1}, c.dtype),
                 residual = sample(y.shape(), c.dtype).with_layout(y.layout());
    Tensor expected;
    on_reference([&] {
      run(op, host.inputs, host.outputs);
      expected = relu(y.to(f32) + bias + residual).to(c.dtype);
    });
    host.inputs.insert(host.inputs.end(), {residual, bias});
    const Operands there{mirror(host.inputs, device()), mirror(host.outputs, device())};
    const conv::Problem problem(c.settings(Pass::y),
                                Operands{{there.inputs[0], there.inputs[1]}, there.outputs});
    Target target = device().is_cuda() ? Target{device(), gpu_info(device())} : emulated_target();
    target.workspace = 1_MiB;
    ASSERT_TRUE(suits_product(problem, target.workspace));

    const Tensor workspace = empty({target.workspace}, u8);
    Addresses at{{}, {there.outputs[0].data()}, workspace.data(), Stream::current(device()).native()};
    for (const Tensor& t : there.inputs) at.inputs.push_back(t.data());
    prepare_as_product(problem, there, {.residual = 2, .bias = 3, .relu = true}, target)->enqueue(at);
    // The reference has rounded the convolution before it adds.
    const double error = op->relative_error(host) + epsilon(c.dtype);
    EXPECT_TRUE(close(there.outputs[0], expected, {.roundings = error / epsilon(f32)})) << format_shape(c.w);
  }
}

TEST(ConvKernelsOnAnyCard, MakeNoProductOfAGradientOrOfAnImageThatStartsInsideAWord) {
  const auto suits = [](Pass pass, const Shape& image, const Shape& weight, int64_t offset) {
    const auto packed = [](const Shape& shape, int64_t first) {
      Layout layout = conv::packed_layout(shape, true);
      layout.offset = first;
      return empty({element_count(shape) + first}, f16, Device::meta()).with_layout(layout);
    };
    const Tensor x = packed(image, offset), w = packed(weight, 0),
                 y = packed({1, weight[0], image[2], image[3]}, 0);
    const Window same{1, 1, 1, 1};
    const conv::Settings settings{pass, {same, same}};
    return conv::suits_product({settings, pass == Pass::y ? Operands{{x, w}, {y}} : Operands{{x, y}, {w}}},
                               1_GiB);
  };
  EXPECT_TRUE(suits(Pass::y, {1, 512, 8, 8}, {512, 512, 3, 3}, 8));
  EXPECT_FALSE(suits(Pass::y, {1, 512, 8, 8}, {512, 512, 3, 3}, 2));
  EXPECT_FALSE(suits(Pass::w, {1, 2, 65536, 65536}, {2, 2, 3, 3}, 0));
}

TEST(ConvKernelsOnAnyCard, NeedNoWorkspace) {
  const Case c{{2, 1, 1, 700}, {3, 1, 1, 40}, {}, {}, f64};
  const auto op = std::make_shared<ConvOp>(c.settings(Pass::w));
  const Operands operands = c.operands(Pass::w);
  EXPECT_GT(op->workspace(operands, {}), 0);
  EXPECT_EQ(op->workspace(operands, {.conv = 0}), 0);
  const Tensor expected = empty(c.w, c.dtype);
  run(op, operands.inputs, {expected});
  const EmulatedGpu gpu(emulated_target(75), {.conv = 0});
  run(op, operands.inputs, operands.outputs);
  EXPECT_TRUE(
      close(operands.outputs[0], expected, {.roundings = op->relative_error(operands) / epsilon(f64)}));
}

TEST(ConvKernelsOnAnyCard, Compile) {
  SNUG_NEEDS_NVRTC();
  const auto work = [] {
    for (const Case& c :
         {Case{{2, 4, 6, 6}, {4, 4, 3, 3}, {}, {}, f16}, Case{{2, 4, 1, 64}, {4, 1, 1, 3}, {}, {}, bf16}}) {
      for (const Pass pass : passes) {
        const Operands operands = c.operands(pass);
        run(std::make_shared<ConvOp>(c.settings(pass)), operands.inputs, operands.outputs);
      }
    }
  };
  EXPECT_EQ(compile_kernels(work, {75, 90}), 12);
}

struct ConvOnGpu : ConvKernels {};
SNUG_RUN_IN(ConvOnGpu, gpu_modes);

// In f32 the tolerance is far too small for TF32.
TEST_P(ConvOnGpu, CudnnMatchesTheReference) {
  if (!SNUG_WITH_CUDNN) GTEST_SKIP() << "it needs cuDNN";
  const Window same{1, 1, 1, 1};
  for (const Case& c : {Case{{4, 32, 14, 14}, {64, 32, 3, 3}, same, same, f32, false, false},
                        Case{{4, 32, 14, 14}, {64, 32, 3, 3}, same, same, f32, true, false, true},
                        Case{{4, 32, 14, 14}, {64, 32, 3, 3}, same, same, f16, true, false},
                        Case{{2, 6, 11, 13}, {4, 3, 3, 2}, {2, 1, 1, 1}, {1, 2, 2, 2}, f64, false, false},
                        Case{{2, 16, 1, 300}, {24, 16, 1, 5}, {}, {2, 1, 2, 2}, f16, false, false}}) {
    for (const Pass pass : passes) {
      const conv::Problem problem(c.settings(pass), c.operands(pass));
      if (has_inexact_engines(problem)) continue;
      ASSERT_TRUE(suits_cudnn(problem));
      const Target target{device(), gpu_info(device()), cudnn_workspace(problem, WorkspaceLimits{}.conv)};
      EXPECT_NE(prepare_cudnn(problem, {{c.operands(pass)}}, target), nullptr)
          << dtype_name(c.dtype) << ", pass " << static_cast<int>(pass);
    }
    EXPECT_TRUE(all_passes_match(c));
  }
}

// Some of cuDNN's engines lose precision without a note to say so.
TEST_P(ConvOnGpu, EveryEngineThatTuningMayChooseIsExactEnough) {
  const Window same{1, 1, 1, 1}, halving{2, 1, 1, 1};
  for (const Case& c : {Case{{8, 64, 14, 14}, {64, 64, 3, 3}, same, same, f32, false, false},
                        Case{{8, 64, 14, 14}, {64, 64, 3, 3}, same, same, f32, true, false},
                        Case{{8, 64, 14, 14}, {64, 64, 3, 3}, same, same, f32, false, false, false, true},
                        Case{{8, 64, 28, 28}, {64, 64, 3, 3}, same, same, bf16, true, false},
                        Case{{2, 512, 8, 8}, {256, 512, 3, 3}, halving, halving, f16, true, false},
                        Case{{16, 128, 28, 28}, {64, 128, 1, 1}, {}, {}, bf16, true, false},
                        Case{{8, 3, 64, 64}, {64, 3, 7, 7}, halving, halving, bf16, true, false}}) {
    for (const Pass pass : passes) {
      const auto op = std::make_shared<ConvOp>(c.settings(pass));
      const Operands host = c.operands(pass),
                     there{mirror(host.inputs, device()), mirror(host.outputs, device())};
      if (!conv::suits_cudnn({c.settings(pass), host})) continue;
      on_reference([&] { run(op, host.inputs, host.outputs); });
      const Target target{device(), gpu_info(device()), op->workspace(there, {})};
      const Tensor workspace = empty({target.workspace}, u8);
      for (int number = 0; const auto& launch : alternatives(c.settings(pass), {{there}}, target)) {
        there.outputs[0].assign(NAN);
        launch->enqueue({{there.inputs[0].data(), there.inputs[1].data()},
                         {there.outputs[0].data()},
                         workspace.data(),
                         Stream::current(device()).native()});
        EXPECT_TRUE(
            close(there.outputs[0], host.outputs[0], {.roundings = op->relative_error(host) / epsilon(f32)}))
            << op->name() << " of " << format_shape(c.x) << " in " << dtype_name(c.dtype) << " by " << number;
        ++number;
      }
    }
  }
}

TEST_P(ConvOnGpu, TakesPaddingOnOneSide) {
  for (const bool channels_last : {false, true}) {
    EXPECT_TRUE(all_passes_match({{2, 16, 1, 300},
                                  {24, 16, 1, 5},
                                  {},
                                  {1, 2, 8, 0},
                                  channels_last ? bf16 : f32,
                                  channels_last,
                                  false}));
    EXPECT_TRUE(all_passes_match({{2, 16, 20, 30},
                                  {24, 16, 3, 4},
                                  {2, 1, 0, 1},
                                  {1, 1, 1, 2},
                                  channels_last ? bf16 : f32,
                                  channels_last,
                                  false}));
  }
}

}  // namespace
}  // namespace snug::test
