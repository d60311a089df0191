// Merged loops as the epilogues of products: which are taken, and both ways to run them.

#include <snug/snug.h>

#include <algorithm>

#include "fusion/heavy_op.h"
#include "gemm/gemm_op.h"
#include "support/deterministic.h"
#include "support/emulator.h"
#include "support/fixtures.h"
#include "support/optimized.h"

namespace snug::test {
namespace {

using List = std::vector<Tensor>;
using Step = detail::FlatStep;
using Names = std::vector<std::string>;

/// The gradients of `wanted`, where that of the result of `forward` is `upstream`.
List pulled_back(const std::function<Tensor()>& forward, const List& wanted, const Tensor& upstream) {
  const auto loss = [&] {
    const auto nothing = [&] { return List{zeros({}, f32, upstream.device())}; };
    return custom_gradient({forward()}, nothing, [upstream](const Backward&) { return List{upstream}; })[0];
  };
  return value_and_grad(loss, wanted).grads;
}

Tensor swiglu(const Tensor& x) {
  const List halves = chunk(x, 2, -1);
  return silu(halves[0]) * halves[1];
}

/// Each takes x, a weight, a bias, and a tensor of the product's shape.
List kept_gelu(List& in) {
  const Tensor wide = nn::linear(in[0], in[1], in[2]);
  return {wide, gelu(wide)};
}

List gelu_backward(List& in) {
  const Tensor grad = pulled_back([&] { return gelu(in[3]); }, {in[3]}, nn::linear(in[0], in[1]))[0];
  return {grad, sum(flatten(grad, 0, 1), 0)};
}

/// As the backward pass of a checkpoint does, it computes the activation again beside its slope.
List recomputed_gate(List& in) {
  const Tensor gate = silu(in[3]);
  const Tensor again = gate * gate;
  return {again, nn::linear(in[0], in[1]) * gate * in[3]};
}

List gated(List& in) { return {swiglu(nn::linear(in[0], in[1], in[2]))}; }

List kept_gate(List& in) {
  const Tensor wide = nn::linear(in[0], in[1]) + in[3];
  return {wide, swiglu(wide)};
}

/// Reads both operands across K, and writes a transposed result in place.
List weight_update(List& in) {
  const Tensor grad = matmul(transpose(flatten(in[0], 0, 1)), flatten(in[3], 0, 1));
  transpose(in[1]) -= tanh(grad) * 0.5;
  return {in[1]};
}

List two_sums_and_an_update(List& in) {
  const Tensor y = flatten(nn::linear(in[0], in[1]), 0, 1).to(f32);
  in[2] -= mean(abs(y), 0).to(in[2].dtype());
  return {in[2], sum(square(y), 0)};
}

List layer(int64_t batch, int64_t rows, int64_t inputs, int64_t outputs, DType dtype, Device device) {
  const auto make = [&](const Shape& shape, double size) {
    return device.is_meta() ? empty(shape, dtype, device) : sample(shape, dtype, {-size, size});
  };
  return {make({batch, rows, inputs}, 1), make({outputs, inputs}, 3 / std::sqrt(inputs)), make({outputs}, 1),
          make({batch, rows, outputs}, 1)};
}

List large_layer(DType dtype = bf16) { return layer(8, 1024, 2048, 8192, dtype, Device::meta()); }

TEST(MergedEpilogue, TakesActivationsAndTheirGradients) {
  EXPECT_EQ(kernels_of(kept_gelu, large_layer()), Names{"matmul+add+gelu"});
  EXPECT_EQ(kernels_of(gated, large_layer(f16)), Names{"matmul+add+silu+multiply"});
  for (const Step step : {gelu_backward, recomputed_gate, kept_gate})
    EXPECT_EQ(kernels_of(step, large_layer()).size(), 1);
}

TEST(MergedEpilogue, NeverStoresTheGradientOfALargeWeight) {
  const Tensor weight = empty({8192, 4096}, bf16, Device::meta());
  const optim::AdamW optimizer(nn::Parameters(TensorMap{{"weight", weight}}), {});
  const Step step = [&](List& in) {
    optimizer.step(pulled_back([&] { return nn::linear(in[0], weight); }, {weight}, in[3]));
    return List{};
  };
  EXPECT_EQ(
      std::ranges::count(kernels_of(step, layer(8, 1024, 4096, 8192, bf16, Device::meta())), "matmul+adamw"),
      1);
}

TEST(MergedEpilogue, LeavesWhatItCannotTakeOrWouldSlow) {
  EXPECT_EQ(kernels_of(kept_gelu, large_layer(f32)).size(), 2);
  // Three tiles would leave the card idle.
  EXPECT_EQ(kernels_of(kept_gelu, layer(1, 128, 16384, 768, bf16, Device::meta())).size(), 2);
  const std::vector<Step> steps = {
      [](List& in) { return List{softmax(nn::linear(in[0], in[1]))}; },
      [](List& in) { return List{max(flatten(nn::linear(in[0], in[1]), 0, 1), 0)}; },
      [](List& in) { return List{tanh(nn::linear(in[0], in[1])) * flip(in[3], -1)}; },
      [](List& in) { return List{in[0].assign(tanh(nn::linear(in[0], slice(in[1], 0, 0, 2048))))}; }};
  for (const Step& step : steps) EXPECT_EQ(kernels_of(step, large_layer()).size(), 2);
}

TEST(MergedEpilogue, LeavesAnEarlierLoopThatTheProductNeeds) {
  const Step step = [](List& in) {
    const Tensor gate = silu(in[1]);
    return List{matmul(gate, in[0]) * in[1]};
  };
  const Tensor square = empty({8192, 8192}, bf16, Device::meta());
  EXPECT_EQ(kernels_of(step, {square, clone(square)}), (Names{"silu", "matmul+multiply"}));
}

TEST(MergedEpilogue, CompilesForEveryArchitecture) {
  SNUG_NEEDS_NVRTC();
  const detail::Ir ir = optimized(gelu_backward, large_layer());
  for (const int sm : {80, 90}) {
    Target target = compile_only_target(sm);
    target.workspace = ir.nodes[0].op->workspace(ir.nodes[0], {});
    EXPECT_NE(ir.nodes[0].op->prepare(ir.nodes[0], target), nullptr);
  }
}

/// Has the kernel run sizes that are too small to gain from it.
class Pipelined : public ModeTest {
 protected:
  static testing::AssertionResult holds(const Step& step, const List& inputs) {
    const gemm::AlwaysMerges always;
    List expected;
    Step tested;
    size_t kernels = 0;
    on_reference([&] {
      List copies = mirror(inputs, Device::cpu());
      expected = step(copies);
      kernels = kernels_of(step, inputs).size();
      tested = mode() == Mode::emulated ? fused(step, inputs) : step;
    });
    if (kernels != 1) return testing::AssertionFailure() << "it has " << kernels << " kernels";

    // A product or a sum in 16 bits may round the other way, and the activation's slope magnifies that.
    const Tolerance tolerance{.roundings = 64 + 4 * epsilon(inputs[0].dtype()) / epsilon(f32)};
    const auto matches = [&]() -> testing::AssertionResult {
      const List got = call_list(tested, mirror(inputs, device()));
      for (size_t i = 0; i < got.size(); ++i) {
        if (auto result = close(got[i], expected[i], tolerance); !result) return result << " in output " << i;
      }
      return testing::AssertionSuccess();
    };
    // That holds no race, so the kernel runs.
    const Deterministic deterministic;
    testing::AssertionResult result = matches();
    if (!result || mode() != Mode::emulated) return result;
    const EmulatedGpu older(80);
    return matches() << " on sm_80";
  }

  static bool is_captured() { return mode() == Mode::cpu_captured || mode() == Mode::gpu_captured; }

  /// Several tiles for a block, ragged on every side.
  static List ragged_layer(DType dtype) {
    return device().is_cuda() ? layer(3, 1501, 264, 1168, dtype, Device::cpu())
                              : layer(3, 99, 72, 272, dtype, Device::cpu());
  }
};
SNUG_RUN_IN(Pipelined, every_mode);

TEST_P(Pipelined, KeepsTheInputOfAnActivation) { EXPECT_TRUE(holds(kept_gelu, ragged_layer(f16))); }

TEST_P(Pipelined, SumsColumns) {
  EXPECT_TRUE(holds(gelu_backward, ragged_layer(bf16)));
  EXPECT_TRUE(holds(two_sums_and_an_update, ragged_layer(bf16)));
}

TEST_P(Pipelined, Gates) {
  EXPECT_TRUE(holds(gated, ragged_layer(bf16)));
  EXPECT_TRUE(holds(kept_gate, ragged_layer(bf16)));
}

TEST_P(Pipelined, TakesAnEarlierLoopOverTheSameInput) {
  EXPECT_TRUE(holds(recomputed_gate, ragged_layer(f16)));
}

TEST_P(Pipelined, UpdatesAWeightInPlace) { EXPECT_TRUE(holds(weight_update, ragged_layer(bf16))); }

TEST_P(Pipelined, PassesVerifyOnSamples) {
  if (!is_captured()) GTEST_SKIP() << "it is for captured steps";
  const gemm::AlwaysMerges always;
  const List inputs = mirror(layer(2, 96, 64, 128, bf16, Device::cpu()), device());
  for (const Step step : {gelu_backward, kept_gate, gated}) {
    const auto on_four = [&](const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& wide) {
      List in = {x, weight, bias, wide};
      return step(in);
    };
    const auto graph = Pool(device()).capture(on_four, inputs[0], inputs[1], inputs[2], inputs[3]);
    const Verification verification = verify(graph, inputs, {.largest_whole = 0x1p18});
    EXPECT_TRUE(verification.ok()) << to_string(verification);
  }
}

TEST_P(Pipelined, TakesAnOddNumberOfTermsInAlignedRows) {
  const Step step = [](List& in) { return List{tanh(matmul(slice(in[0], 1, 0, 75), in[1]))}; };
  EXPECT_TRUE(holds(step, {sample({130, 80}, f16), sample({75, 40}, f16, {-0.3, 0.3})}));
}

TEST(PipelinedRival, KeepsItsOperandsApartForAColumnMajorResult) {
  constexpr int64_t size = 1536, terms = 851;
  const Tensor a = slice(zeros({size, 856}, f16), 1, 0, terms),
               b = slice(zeros({size, 856}, f16), 1, 0, terms);
  select(a, 1, 0).assign(1);
  select(slice(b, 0, 0, 8), 1, 0).assign(3);
  const Tensor out = transpose(zeros({size, size}, f16)), expected = zeros({size, size}, f16);
  slice(expected, 1, 0, 8).assign(3);
  const auto rival =
      gemm::GemmOp({}, "matmul").pipelined_rival({{a, transpose(b)}, {out}}, emulated_target(90));
  rival.value().prepare()->enqueue({{a.data(), b.data()}, {out.data()}});
  EXPECT_TRUE(equal(out, expected));
}

TEST(PaddedBytes, TakeNoCopyOfABroadcastOrOfMoreThan1GiB) {
  const auto product = [](const Tensor& a, const Tensor& b) {
    return matmul(a, broadcast_to(b, {a.shape(0), b.shape(0), b.shape(1)}), {.dtype = i32});
  };
  EXPECT_LT(plan(product, Spec{{64, 16, 4001}, i8}, Spec{{4001, 4096}, i8}).arena, 64_MiB);
  EXPECT_LT(plan(product, Spec{{1, 1 << 24, 1001}, i8}, Spec{{1001, 16}, i8}).arena, 64_MiB);
}

TEST_P(Pipelined, WalksABatchOfWeights) {
  const Step step = [](List& in) {
    const Tensor y = tanh(matmul(in[0], in[1])) * in[2];
    return List{y, sum(flatten(y, 0, 1), 0)};
  };
  for (const int64_t left_batch : {1, 3}) {
    EXPECT_TRUE(holds(step, {sample({left_batch, 70, 40}, bf16), sample({3, 40, 24}, bf16, {-0.3, 0.3}),
                             sample({3, 70, 1})}));
  }
}

}  // namespace
}  // namespace snug::test
