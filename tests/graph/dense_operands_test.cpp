#include <snug/snug.h>

#include <algorithm>

#include "support/fixtures.h"

namespace snug::test {
namespace {

using T = const Tensor&;
using Names = std::vector<std::string>;

Tensor every_other(T t) { return slice(t, -1, 0, {}, 2); }

Names implementations(const Plan& planned) {
  Names names;
  for (const PlannedKernel& kernel : planned.kernels) names.push_back(kernel.implementation);
  return names;
}

Tensor strided_product(T a, T b) { return matmul(every_other(a), transpose(b)); }

TEST(DenseOperands, CopyOnlyWhatKeepsAProductOffTheLibrary) {
  const Plan planned = plan(strided_product, Spec{{4096, 8192}, bf16}, Spec{{4096, 4096}, bf16});
  EXPECT_EQ(implementations(planned), (Names{"generated loop", "cuBLASLt"}));
  EXPECT_EQ(planned.kernels[0].outputs.size(), 1);
}

TEST(DenseOperands, PutBytesAlongK) {
  const auto wide = [](T a, T b) { return matmul(a, b, {.dtype = i32}); };
  const Spec bytes{{4096, 4096}, i8};
  EXPECT_EQ(implementations(plan([&](T a, T b) { return wide(a, transpose(b)); }, bytes, bytes)),
            Names{"cuBLASLt"});
  EXPECT_EQ(implementations(plan(wide, bytes, bytes)), (Names{"generated loop", "cuBLASLt"}));
  const Plan odd =
      plan([](T a, T b) { return matmul(a, b); }, Spec{{4001, 1009}, i8}, Spec{{1009, 4003}, i8});
  EXPECT_EQ(std::ranges::count(implementations(odd), "cuBLASLt"), 1);
}

TEST(DenseOperands, AlignAnOperandOnlyIfThatIsEnough) {
  const auto shifted = [](T a, T b) { return matmul(slice(a, 1, 1, {}), b); };
  EXPECT_EQ(implementations(plan(shifted, Spec{{4096, 4097}, bf16}, Spec{{4096, 4096}, bf16})),
            (Names{"generated loop", "cuBLASLt"}));
  EXPECT_EQ(implementations(plan(shifted, Spec{{4096, 4096}, bf16}, Spec{{4095, 4096}, bf16})),
            Names{"cuBLASLt"});
}

TEST(DenseOperands, LeaveASmallProductAlone) {
  EXPECT_EQ(implementations(plan(strided_product, Spec{{32, 64}}, Spec{{32, 32}})), Names{"general kernel"});
}

TEST(DenseOperands, LeaveAHugeOperandInPlace) {
  EXPECT_EQ(plan(strided_product, Spec{{1 << 20, 8192}, bf16}, Spec{{4096, 4096}, bf16}).arena, 0);
}

TEST(DenseOperands, KeepABroadcastOperandSmall) {
  const auto step = [](T a, T b) { return matmul(a, broadcast_to(every_other(b), {64, 1024, 1024})); };
  const Plan planned =
      plan({.gemm_workspace = 0}, step, Spec{{64, 1024, 1024}, bf16}, Spec{{1024, 2048}, bf16});
  EXPECT_EQ(implementations(planned).back(), "cuBLASLt");
  EXPECT_EQ(planned.arena, 2_MiB);
}

TEST(DenseOperands, PutAttentionAndItsGradientOnTheFastKernels) {
  const auto step = [](T q, T k, T v) {
    const auto loss = [&] { return sum(square(attention(q, transpose(k), every_other(v)))); };
    return value_and_grad(loss, {q, k, v}).grads;
  };
  const Plan planned =
      plan(step, Spec{{8, 8, 1024, 64}, bf16}, Spec{{8, 8, 64, 1024}, bf16}, Spec{{8, 8, 1024, 128}, bf16});
  EXPECT_EQ(std::ranges::count(implementations(planned), "cuDNN"), 2);
}

TEST(DenseOperands, GiveWayToABudgetAndNameTheOneThatHasRoom) {
  const Spec a{{4096, 8192}, bf16}, b{{4096, 4096}, bf16};
  const Plan least = plan({.budget = 0}, strided_product, a, b);
  EXPECT_EQ(least.arena, 0);
  EXPECT_EQ(implementations(least), Names{"general kernel"});
  ASSERT_EQ(least.measures.back().kind, Measure::Kind::keep_layouts);

  const std::string& sentence = least.measures.back().description;
  const int64_t named = std::stoll(sentence.substr(sentence.find_first_of("0123456789")));
  const Plan roomy = plan({.budget = named}, strided_product, a, b);
  EXPECT_TRUE(roomy.fits());
  EXPECT_EQ(std::ranges::count(implementations(roomy), "general kernel"), 0);
}

SNUG_SUITE(DenseOperandValues, eager_and_captured);

TEST_P(DenseOperandValues, AreThoseOfTheViewWhenTheOpRuns) {
  const auto step = [](T a, T b) {
    const Tensor work = clone(a);
    const Tensor before = strided_product(work, b);
    work *= -2;
    return stack({before, strided_product(work, b) / -2});
  };
  const Tensor a = sample({512, 1024}, f16), b = sample({512, 512}, f16);
  ASSERT_EQ(std::ranges::count(implementations(plan(step, a, b)), "cuBLASLt"), 2);
  Tensor expected;
  on_reference([&] {
    expected = broadcast_to(strided_product(a.to(Device::cpu()), b.to(Device::cpu())), {2, 512, 512});
  });
  EXPECT_TRUE(close(call(step, a.to(device()), b.to(device())), expected, {.scale = 32}));
}

}  // namespace
}  // namespace snug::test
