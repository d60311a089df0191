#include <snug/snug.h>

#include <bit>

#include "backend/under_sanitizer.h"
#include "support/emulator.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

SNUG_SUITE(Sort, kernel_modes);
SNUG_RUN_GENERIC(Sort);

auto sorted_along(int64_t axis, bool descending = false) {
  return [=](const Tensor& x) { return std::tuple(sort(x, axis, descending), argsort(x, axis, descending)); };
}

auto first(int64_t k, int64_t axis = -1, bool largest = true) {
  return [=](const Tensor& x) {
    const auto [values, positions] = top_k(x, k, axis, largest);
    return std::tuple(values, positions);
  };
}

TEST_P(Sort, OrdersShortLinesStably) {
  // A line in a thread, in a part of a warp, and in several warps. Few values make many ties.
  EXPECT_TRUE(matches_reference(sorted_along(-1), {sample({301, 3}, i8, {-2, 2})}));
  EXPECT_TRUE(matches_reference(sorted_along(0, true), {sample({50, 37}, f16)}));
  EXPECT_TRUE(matches_reference(sorted_along(-1), {flip(sample({2, 2049}, i64, {-9, 9}), 1)}));
  EXPECT_TRUE(matches_reference(first(200), {transpose(sample({700, 3}))}));
}

TEST_P(Sort, OrdersLongLinesStably) {
  // One pass, two, and four, of which some use the outputs as their scratch.
  EXPECT_TRUE(matches_reference(first(2100, 0), {sample({4200}, u8, {0, 256})}));
  EXPECT_TRUE(matches_reference(sorted_along(0, true), {sample({34'000}, bf16)}));
  EXPECT_TRUE(matches_reference(sorted_along(0), {sample({5000, 2}, i32, {-1e5, 1e5})}));
  EXPECT_TRUE(matches_reference(first(4100, -1, false), {sample({4100}, f64)}));
}

TEST_P(Sort, SelectsTheFirstOfLongLines) {
  EXPECT_TRUE(matches_reference(first(2), {sample({11, 1008}, i8, {-128, 128})}));
  EXPECT_TRUE(matches_reference(first(40, 0), {sample({20'400, 2}, bf16)}));
  EXPECT_TRUE(matches_reference(first(300, 0, false), {sample({9001}, f64)}));
  // Each element beats all before it, and then none does.
  EXPECT_TRUE(matches_reference(first(32), {arange(17'000, Device::cpu()).to(f32)}));
  EXPECT_TRUE(matches_reference(first(32), {zeros({17'000}, f32, Device::cpu())}));
}

TEST_P(Sort, SelectsManyByTheirDigits) {
  // The last one kept has equals on both sides.
  EXPECT_TRUE(matches_reference(first(600), {sample({2, 5001}, i32, {-90, 90})}));
  EXPECT_TRUE(matches_reference(first(4100, 0, false), {sample({34'000}, f16)}));
}

TEST_P(Sort, KeepsTheBitsAndTheOrderOfZerosAndNaNs) {
  // 0, a NaN, -0, -infinity and a negative NaN, again and again.
  constexpr std::array<uint32_t, 5> pattern = {0, 0x7fc00001, 0x80000000, 0xff800000, 0xffc00002};
  for (const auto& [length, kept] : {std::pair{40, 40}, {4500, 4500}, {140, 30}, {4500, 1100}}) {
    std::vector<float> values;
    values.reserve(length);
    for (int i = 0; i < length; ++i) values.push_back(std::bit_cast<float>(pattern.at(i % 5)));
    std::vector<uint32_t> expected(length / 5, pattern[3]);
    for (const int first_of_pair : {0, 1}) {
      for (int i = 0; i < length / 5; ++i)
        expected.insert(expected.end(), {pattern.at(first_of_pair), pattern.at(2 + 2 * first_of_pair)});
    }
    expected.resize(kept);
    const Tensor sorted = std::get<0>(call(first(kept, 0, false), from_vector(values, {length})));
    std::vector<uint32_t> bits;
    for (const float value : sorted.to_vector<float>()) bits.push_back(std::bit_cast<uint32_t>(value));
    EXPECT_EQ(bits, expected) << length;
  }
  // Their key is also that of what pads a selection.
  EXPECT_TRUE(matches_reference(first(3, 0, false), {full({3000}, NAN, f32, Device::cpu())}));
}

TEST_P(Sort, TakesLinesOfOneAndNone) {
  const auto order = [](const Tensor& x) { return argsort(x); };
  EXPECT_TRUE(matches_reference(order, {sample({300, 1})}));
  EXPECT_EQ(call([](const Tensor& x) { return sort(x); }, tensor_of({}, {3, 0})).shape(), (Shape{3, 0}));
  EXPECT_EQ(top_k(tensor_of({1, 2}), 0).first.shape(), Shape{0});
}

SNUG_SUITE(SortOnGpu, gpu_modes);

TEST_P(SortOnGpu, MatchesTheReferenceOnManyEntries) {
  // racecheck follows every access to shared memory on the host.
  const Shape shape = detail::is_under_sanitizer() ? Shape{2, 9000} : Shape{3, 128'256};
  for (const DType dtype : {f32, bf16, f64, i8}) {
    const auto all = [](const Tensor& x) { return std::tuple(argsort(x, -1, true), top_k(x, 3000).second); };
    EXPECT_TRUE(matches_reference(all, {sample(shape, dtype, {-100, 100})})) << to_string(dtype);
  }
}

TEST_P(SortOnGpu, MatchesTheReferenceOnManyLines) {
  const int64_t entries = detail::is_under_sanitizer() ? 1 << 14 : 1 << 18;
  for (const int64_t length : {16, 1009, 4096}) {
    EXPECT_TRUE(matches_reference(sorted_along(-1), {sample({entries / length, length})})) << length;
    EXPECT_TRUE(matches_reference(sorted_along(0), {sample({length, entries / length}, bf16)})) << length;
  }
  EXPECT_TRUE(matches_reference(first(50), {sample({2, entries})}));
  EXPECT_TRUE(matches_reference(sorted_along(0), {sample({4 * entries + 5})}));
}

SNUG_SUITE(LargeSort, gpu_only);

TEST_P(LargeSort, OrdersPastTwoToThe32) {
  constexpr int64_t count = (int64_t{1} << 32) + 4096;
  SNUG_NEEDS_MEMORY(45_GiB);
  const Tensor x = zeros({count}, u8);
  select(x, 0, count - 2).assign(9);
  select(x, 0, (int64_t{1} << 31) + 1).assign(7);
  EXPECT_EQ(top_k(x, 3).second.to_vector<int64_t>(),
            (std::vector<int64_t>{count - 2, (int64_t{1} << 31) + 1, 0}));
  const Tensor in_rows = argsort(reshape(x, {-1, 4}), -1, true);
  EXPECT_EQ(select(in_rows, 0, -1).to_vector<int64_t>(), (std::vector<int64_t>{2, 0, 1, 3}));
}

TEST_P(LargeSort, OrdersOneLinePastTwoToThe31) {
  constexpr int64_t count = (int64_t{1} << 31) + 4096;
  SNUG_NEEDS_MEMORY(40_GiB);
  // The even positions come first, and then the odd ones.
  const auto is_right = [] {
    const Tensor place = arange(count);
    return all(argsort((place & 1).to(u8)) == where(place < count / 2, 2 * place, 2 * place - count + 1));
  };
  EXPECT_TRUE(Pool().capture(is_right)().item<bool>());
}

TEST(SortArguments, AreChecked) {
  EXPECT_TRUE(throws<ShapeError>([] { top_k(zeros({2, 3}), 4); }, {"top_k", "4 elements", "(2, 3)"}));
  EXPECT_TRUE(throws<ShapeError>([] { top_k(zeros({3}), -1); }, {"top_k"}));
  EXPECT_TRUE(throws<ShapeError>([] { sort(zeros({})); }, {"sort"}));
  EXPECT_TRUE(throws<TypeError>([] { argsort(zeros({3}, c64)); }, {"argsort", "c64"}));
  EXPECT_TRUE(has_values(top_k(tensor_of({3, 1, 2}), 2, 0, false).first, {1, 2}));
}

TEST(SortKernels, CompileForEachArchitecture) {
  SNUG_NEEDS_NVRTC();
  EXPECT_GT(compile_kernels([] { argsort(empty({128'256}, bf16, Device::meta())); }), 0);
  EXPECT_GT(compile_kernels([] { argsort(empty({int64_t{5} << 30}, f64, Device::meta())); }, {75}), 0);
  EXPECT_GT(compile_kernels([] { sort(empty({9, 4096}, f64, Device::meta())); }, {75}), 0);
  EXPECT_GT(compile_kernels([] { top_k(empty({128'256}, f32, Device::meta()), 50); }, {75}), 0);
}

}  // namespace
}  // namespace snug::test
