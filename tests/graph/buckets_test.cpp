#include <snug/snug.h>

#include "support/fixtures.h"

namespace snug::test {
namespace {

SNUG_SUITE(Bucketed, each_device);

TEST_P(Bucketed, PadsUpToTheNearestSizeAndCutsTheOutputs) {
  const Tensor w = sample({3, 4}).to(device());
  const auto step = [&](const Tensor& x, const Tensor& bias) {
    const Tensor y = matmul(x, w) + bias;
    return std::tuple(y, flatten(y), transpose(y), sum(x, 0));
  };
  Pool pool;
  const Buckets buckets = capture_buckets(pool, {4, 1, 8, 4}, step, Spec{{varying, 3}}, Spec{{4}});
  EXPECT_EQ(pool.stats().graphs, 3);
  EXPECT_EQ(buckets.size_for(2), 4);
  EXPECT_EQ(buckets.size_for(4), 4);
  const Tensor bias = tensor_of({1, 2, 3, 4});
  for (const int64_t rows : {8, 5, 0, 1, 3}) {
    const Tensor x = sample({rows, 3}).to(device());
    const std::vector<Tensor> expected = detail::to_list(step(x, bias));
    const std::vector<Tensor> got = detail::to_list(buckets(x, bias));
    for (size_t i = 0; i < got.size(); ++i)
      EXPECT_TRUE(close(got[i], expected[i])) << rows << " rows, output " << i;
  }
}

TEST_P(Bucketed, PadsWithAGivenValueAndCopiesWritesBack) {
  Pool pool;
  const auto step = [](const Tensor& x) {
    x += 1;
    return std::pair(max(x, 1), x * 2);
  };
  const Buckets buckets = capture_buckets(pool, {3}, step, BucketInput({{2, varying}}, -INFINITY));
  const Tensor x = tensor_of({-5, -4, -2, -3}, {2, 2});
  const auto [largest, doubled] = buckets(x);
  EXPECT_TRUE(has_values(largest, {-3, -1}));
  EXPECT_TRUE(has_values(doubled, {-8, -6, -2, -4}));
  EXPECT_TRUE(has_values(x, {-4, -3, -1, -2}));
}

TEST_P(Bucketed, CutsAxesThatAreAFractionOfTheSize) {
  const auto step = [](const Tensor& x) {
    const Tensor first_half = slice(x, 0, 0, x.shape(0) / 2), every_other = slice(x, 0, 0, {}, 2);
    return std::vector{first_half, every_other, flatten(first_half), flatten(every_other),
                       slice(x, 0, 0, {}, 3)};
  };
  for (const std::vector<int64_t>& sizes : {std::vector<int64_t>{4, 8}, {8}, {1, 3, 7}}) {
    Pool pool;
    const Buckets buckets = capture_buckets(pool, sizes, step, Spec{{varying, 6}});
    for (int64_t rows = 0; rows <= sizes.back(); ++rows) {
      const Tensor x = sample({rows, 6}).to(device());
      const std::vector<Tensor> got = buckets(x), expected = step(x);
      for (size_t i = 0; i < got.size(); ++i)
        EXPECT_TRUE(equal(got[i], expected[i])) << rows << " rows of " << sizes.back() << ", output " << i;
    }
  }
}

TEST_P(Bucketed, TakesOnlyTheSizesThatAHalvingStepTakes) {
  const auto pairs = [](const Tensor& x) { return sum(reshape(x, {-1, 2}), 1); };
  for (const std::vector<int64_t>& sizes : {std::vector<int64_t>{4, 8}, {8}, {10}}) {
    Pool pool;
    const Buckets buckets = capture_buckets(pool, sizes, pairs, Spec{{varying}});
    EXPECT_TRUE(has_values(buckets(arange(6, f32)), {1, 5, 9}));
    EXPECT_TRUE(throws<ShapeError>([&] { buckets(ones({5})); }, {"size 5", "multiple of 2"}));
  }
}

TEST_P(Bucketed, NeedsTheArenaOfTheLargestAlone) {
  const auto step = [](const Tensor& x) { return sum(cumsum(cumsum(x), 0), 1); };
  Pool alone;
  const auto largest = alone.capture(step, Spec{{64, 4096}});
  Pool pool;
  const Buckets buckets = capture_buckets(pool, {16, 64, 32}, step, Spec{{varying, 4096}});
  EXPECT_GE(pool.stats().arena, 1_MiB);
  EXPECT_EQ(pool.stats().arena, alone.stats().arena);
}

TEST_P(Bucketed, RefusesWhatItCannotPadOrCut) {
  Pool pool;
  const Spec row{{varying}};
  const auto add = [](const Tensor& a, const Tensor& b) { return a + b; };
  EXPECT_TRUE(throws<ShapeError>([&] { capture_buckets(pool, {}, add, row, row); }, {"needs sizes"}));
  EXPECT_TRUE(
      throws<ShapeError>([&] { capture_buckets(pool, {2}, add, Spec{{2}}, Spec{{2}}); }, {"varying"}));
  const auto longer = [](const Tensor& x) { return pad(x, {{0, 1}}); };
  EXPECT_TRUE(throws<ShapeError>(
      [&] {
        capture_buckets(pool, {2, 4}, longer, row);
      },
      {"output 0", "(3,)", "(5,)"}));
  EXPECT_EQ(pool.stats().graphs, 0);

  const Buckets buckets = capture_buckets(pool, {4}, add, row, row);
  EXPECT_TRUE(throws<ShapeError>([&] { buckets(ones({5}), ones({5})); }, {"size 5", "4"}));
  EXPECT_TRUE(throws<ShapeError>([&] { buckets(ones({2}), ones({3})); }, {"input 1 is (3,)", "(2,)"}));
  EXPECT_TRUE(throws<ShapeError>([&] { buckets(ones({}), ones({3})); }, {"input 0"}));
  EXPECT_TRUE(throws<TypeError>([&] { buckets(ones({2}, i32), ones({2})); }, {"i32"}));
  EXPECT_TRUE(throws<Error>([] { Buckets<>()(); }, {"no captured step"}));
}

}  // namespace
}  // namespace snug::test
