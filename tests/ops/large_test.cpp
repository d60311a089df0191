// Past 2^31 and 2^32 elements. Results are read from slices, or through a reduction whose answer is exact.

#include <snug/snug.h>

#include <cmath>

#include "support/emulator.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

using T = const Tensor&;
constexpr int64_t two_31 = int64_t{1} << 31;
constexpr int64_t two_32 = int64_t{1} << 32;

SNUG_SUITE(LargeOps, gpu_modes);

TEST_P(LargeOps, SoftmaxReachesTheLastRow) {
  SNUG_NEEDS_MEMORY(33_GiB);
  const Tensor y = call([](T x) { return softmax(x); }, zeros({669, 128, 50259}));
  EXPECT_TRUE(has_values(select(flatten(y, 0, 1), 0, -1), std::vector<double>(50259, 1.0 / 50259)));
  EXPECT_TRUE(has_values(stack({min(y), max(y)}), {1.0 / 50259, 1.0 / 50259}));
}

TEST_P(LargeOps, LayerNormTreatsEqualRowsAlike) {
  SNUG_NEEDS_MEMORY(17_GiB);
  const Tensor row = sample({4096}, f16);
  const Tensor x = empty({two_32 / 4096 + 3, 4096}, f16).assign(row.to(device()));
  const Tensor y = call([](T t) { return layer_norm(t); }, x);
  EXPECT_TRUE(close(select(y, 0, 0), layer_norm(row)));
  EXPECT_TRUE(equal(select(y, 0, -1), select(y, 0, 0)));
  EXPECT_TRUE(equal(min(y, 0), max(y, 0)));
}

TEST_P(LargeOps, ConcatWritesBothHalves) {
  SNUG_NEEDS_MEMORY(5_GiB);
  const Shape half = {32769, 32768};
  for (const int64_t axis : {0, 1}) {
    const Tensor y = call(
        [&](T a, T b) {
          return concat({a, b}, axis);
        },
        full(half, 1, i8), full(half, 2, i8));
    EXPECT_EQ(select(flatten(y), 0, -1).item<int>(), 2);
    EXPECT_EQ(sum(y).item<int64_t>(), 3 * element_count(half));
  }
}

TEST_P(LargeOps, RandomNumbersDoNotRepeatTheirHead) {
  SNUG_NEEDS_MEMORY(9_GiB);
  constexpr int64_t window = 10'000;
  const Tensor y = call([] { return randn({two_32 + window}, f16); });
  const Tensor head = slice(y, 0, 0, window).to(f32);
  for (const int64_t start : {two_31, two_32}) {
    const Tensor part = slice(y, 0, start, start + window).to(f32);
    // Five standard errors.
    EXPECT_NEAR(var(part).item<double>(), 1, 5 * std::sqrt(2.0 / window));
    EXPECT_NEAR(mean(part * head).item<double>(), 0, 5 * std::sqrt(1.0 / window));
  }
}

TEST_P(LargeOps, OneLongAxisIsIndexedInFull) {
  SNUG_NEEDS_MEMORY(9_GiB);
  const Tensor x = ones({two_32 + 5}, u8);
  select(x, 0, two_32 + 1).assign(9);
  select(x, 0, two_31).assign(0);
  const auto step = [](T t, T at) {
    return std::tuple(sum(t), argmax(t), argmin(t), take(t, at), flip(t) + 1);
  };
  const auto [total, highest, lowest, taken, reversed] = call(step, x, tensor_of({two_32 + 1, 1, -4}, i64));
  EXPECT_EQ(total.item<int64_t>(), x.size() + 7);
  EXPECT_EQ(highest.item<int64_t>(), two_32 + 1);
  EXPECT_EQ(lowest.item<int64_t>(), two_31);
  EXPECT_TRUE(has_values(taken, {9, 1, 9}));
  EXPECT_TRUE(has_values(slice(reversed, 0, 0, 5), {2, 2, 2, 10, 2}));
  EXPECT_EQ(sum(reversed).item<int64_t>(), 2 * x.size() + 7);
}

TEST_P(LargeOps, ATransposeMovesItsFarCorner) {
  SNUG_NEEDS_MEMORY(9_GiB);
  const Tensor x = zeros({65537, 65539}, u8);
  select(select(x, 0, -1), 0, -2).assign(1);
  const Tensor y = call([](T t) { return contiguous(transpose(t)); }, x);
  EXPECT_EQ(argmax(y).item<int64_t>(), y.size() - 65537 - 1);
  EXPECT_EQ(sum(y).item<int64_t>(), 1);
}

TEST_P(LargeOps, OneMoreColumnCostsAProductOneColumn) {
  SNUG_NEEDS_MEMORY(12_GiB);
  const auto peak = [](int64_t n) {
    reset_peak_memory();
    const Tensor y = call([](T a, T b) { return matmul(a, b); }, ones({1, 128}, f16), ones({128, n}, f16));
    EXPECT_TRUE(has_values(slice(y, 1, -2, {}), {128, 128}));
    return memory_stats().peak;
  };
  const int64_t narrower = peak(46'137'344);
  // The operand and the result may each pass a boundary of their alignment.
  EXPECT_NEAR(peak(46'137'345) - narrower, 129 * 2, 2 * 256);
}

/// A few elements that lie far apart. The pages between them are never touched, so this needs no GPU.
constexpr std::array without_copies = {Mode::cpu, Mode::emulated, Mode::gpu};
SNUG_SUITE(LargeStrides, without_copies);

TEST_P(LargeStrides, AreNotTruncated) {
  Tensor storage;
  try {
    storage = empty({two_32 + 64}, u8);
  } catch (const OutOfMemory&) {
    GTEST_SKIP() << "it needs 4 GiB of memory";
  }
  const Tensor rows = storage.with_layout({{3, 4}, {two_31 + 16, 1}});
  // Where the last row would be if its offset wrapped.
  slice(storage, 0, 32, 36).assign(0);
  rows.assign(tensor_of({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, {3, 4}, u8));
  EXPECT_TRUE(has_values(slice(storage, 0, two_32 + 32, two_32 + 36), {9, 10, 11, 12}));
  EXPECT_TRUE(has_values(sum(rows, 0), {15, 18, 21, 24}));
  EXPECT_TRUE(has_values(max(flip(rows), 1), {12, 8, 4}));
  EXPECT_TRUE(has_values(take(rows, tensor_of({2}, i32)), {9, 10, 11, 12}));
}

TEST(LargeShapes, HaveKernelsThatCompile) {
  SNUG_NEEDS_NVRTC();
  const Tensor x = empty({669, 128, 50259}, Device::meta());
  const auto work = [&] {
    softmax(x);
    sum(x);
    argmax(x, 0);
    contiguous(transpose(x));
  };
  EXPECT_GE(compile_kernels(work), 4 * std::ssize(supported_architectures));
}

}  // namespace
}  // namespace snug::test
