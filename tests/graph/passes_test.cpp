// What the passes achieve. That they keep results is for random_programs_test.cpp.

#include <snug/snug.h>

#include <random>

#include "planner/placement.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

const Spec matrix{{512, 1024}};

Tensor state(const Shape& shape, DType dtype = f32) { return empty(shape, dtype, Device::meta()); }

TEST(Passes, FuseChainsWithTheReductionsAroundThem) {
  const auto step = [](const Tensor& x, const Tensor& skip) {
    const Tensor y = tanh(x) + skip;
    const Tensor centred = y - mean(y, -1, true);
    return gelu(centred * rsqrt(mean(square(centred), -1, true) + 1e-5));
  };
  const Plan planned = plan(step, matrix, matrix);
  EXPECT_EQ(planned.kernels.size(), 1);
  EXPECT_EQ(planned.arena, 0);
}

TEST(Passes, FuseThroughViews) {
  const auto step = [](const Tensor& x) {
    const std::vector<Tensor> halves = chunk(permute(reshape(exp(x), {8, 64, 16, 64}), {0, 2, 1, 3}), 2, -1);
    return halves[0] * flip(halves[1], 2);
  };
  EXPECT_EQ(plan(step, matrix).kernels.size(), 1);
  EXPECT_EQ(plan([](const Tensor& x) { return concat({sin(x), cos(x) * 2}, 1); }, matrix).arena, 0);
}

TEST(Passes, FoldAnEpilogue) {
  const Tensor w = state({1024, 256});
  const Tensor bias = state({256});
  EXPECT_EQ(plan([&](const Tensor& x) { return relu(matmul(x, w) + bias); }, matrix).kernels.size(), 1);
}

TEST(Passes, RemoveDeadCodeAndNeedlessCopies) {
  const Tensor w = state({1024, 256});
  const auto step = [&](const Tensor& x) {
    softmax(matmul(x, w));
    return matmul(clone(x), stop_gradient(w));
  };
  EXPECT_EQ(plan(step, matrix).kernels.size(), 1);
  EXPECT_EQ(plan(PoolOptions{.optimize = false}, step, matrix).kernels.size(), 5);
}

TEST(Passes, WriteInPlace) {
  const Tensor w = state({1024, 1024});
  const Plan planned = plan(
      PoolOptions{.gemm_workspace = 0}, [&](const Tensor& x) { return softmax(matmul(x, w)); }, matrix);
  EXPECT_EQ(planned.arena, 0);
}

TEST(Passes, StoreTheGradientOfEachStepOfASequenceOnce) {
  const Tensor w = state({128, 64});
  const auto step = [&](const Tensor& x) {
    const auto loss = [&] {
      Tensor hidden = zeros({32, 64}, f32, x.device());
      for (int64_t t = 0; t < x.shape(0); ++t) {
        const std::vector<Tensor> gates = chunk(select(x, 0, t) + nn::linear(hidden, w), 2, 1);
        hidden = sigmoid(gates[0]) * tanh(gates[1]);
      }
      return sum(hidden);
    };
    return value_and_grad(loss, {x}).grads[0];
  };
  const auto kernels = [&](int64_t steps) { return plan(step, Spec{{steps, 32, 128}}).kernels.size(); };
  // A product and a loop, forward and backward.
  EXPECT_EQ(kernels(150) - kernels(100), 50 * 4);
}

SNUG_SUITE(Destinations, eager_and_captured);

TEST_P(Destinations, KeepTheirValuesUntilTheCopyAndLeaveItsSourceAlone) {
  enum class Hazard : uint8_t { none, read_before, written_before, written_after, source_written };
  for (const Hazard hazard : {Hazard::none, Hazard::read_before, Hazard::written_before,
                              Hazard::written_after, Hazard::source_written}) {
    const auto step = [&](const Tensor& x, const Tensor& w) {
      const Tensor all = stack({x, x + 1, x + 2}), part = select(all, 0, 1);
      const Tensor source = cumsum(x, 0);
      const Tensor before = matmul(hazard == Hazard::read_before ? part : source, w);
      if (hazard == Hazard::written_before) select(part, 0, 0).assign(sum(before, 0));
      part.assign(source);
      if (hazard == Hazard::written_after) select(part, 0, 0) *= 3;
      if (hazard == Hazard::source_written) select(source, 0, 0) += 1;
      return std::tuple(all, before, matmul(source, w));
    };
    EXPECT_TRUE(matches_reference(step, {sample({16, 16}, f32, {1, 2}), sample({16, 16}, f32, {1, 2})}))
        << static_cast<int>(hazard);
  }
}

TEST(Passes, PackIndependentLoops) {
  std::vector<Tensor> tensors;
  for (int64_t i = 1; i <= 100; ++i) tensors.push_back(state({i, 7}));
  const auto step = [&] {
    for (const Tensor& t : tensors) t *= 0.5;
  };
  EXPECT_EQ(plan(step).kernels.size(), 1);
}

SNUG_SUITE(Packs, eager_and_captured);

TEST_P(Packs, UpdateEveryTensor) {
  std::vector<Tensor> tensors;
  for (int64_t i = 1; i <= 150; ++i) tensors.push_back(sample({i * 37}, i % 3 == 0 ? bf16 : f32));
  tensors.push_back(sample({300, 512}));
  const auto step = [](std::vector<Tensor>& all) {
    for (size_t i = 0; i < all.size(); ++i) all[i] *= static_cast<double>(i);
    return std::vector{sum(all.back(), 0), max(all.back()), sum(all[1])};
  };
  EXPECT_TRUE(list_matches_reference(step, tensors));
}

testing::AssertionResult keeps_apart(const std::vector<detail::Block>& blocks,
                                     const detail::Placement& placement) {
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (placement.offsets[i] + blocks[i].bytes > placement.size)
      return testing::AssertionFailure() << i << " is outside";
    for (size_t j = 0; j < i; ++j) {
      const bool together = blocks[i].first <= blocks[j].last && blocks[j].first <= blocks[i].last;
      const bool apart = placement.offsets[i] + blocks[i].bytes <= placement.offsets[j] ||
                         placement.offsets[j] + blocks[j].bytes <= placement.offsets[i];
      if (together && !apart) return testing::AssertionFailure() << i << " and " << j;
    }
  }
  return testing::AssertionSuccess();
}

TEST(Placement, KeepsLiveBlocksApart) {
  std::mt19937 random(1);
  const auto below = [&](int64_t bound) {
    return std::uniform_int_distribution<int64_t>(0, bound - 1)(random);
  };
  std::vector<detail::Block> blocks;
  for (int i = 0; i < 400; ++i) {
    const int64_t first = below(300);
    blocks.push_back({(1 + below(100)) * 256, first, first + below(40)});
  }
  const detail::Placement placement = detail::place(blocks);
  EXPECT_GE(placement.size, placement.lower_bound);
  EXPECT_TRUE(keeps_apart(blocks, placement));
}

TEST(Placement, StaysNearTheBoundAmongThousandsOfSmallBlocks) {
  std::mt19937 random(1);
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  std::vector<detail::Block> blocks;
  for (int64_t first = 0; first < 2000; ++first)
    blocks.push_back({(1 + below(3)) * 256, first, first + below(1500)});
  const detail::Placement placement = detail::place(blocks);
  EXPECT_TRUE(keeps_apart(blocks, placement));
  EXPECT_LE(placement.size, placement.lower_bound + placement.lower_bound / 10);
}

TEST(Placement, ReachesTheLowerBoundOnAChain) {
  const detail::Placement placement = detail::place({{1024, 0, 1}, {512, 1, 2}, {1024, 2, 3}, {256, 3, 4}});
  EXPECT_EQ(placement.lower_bound, 1536);
  EXPECT_EQ(placement.size, 1536);
}

}  // namespace
}  // namespace snug::test
