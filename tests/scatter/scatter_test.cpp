#include <snug/snug.h>

#include "support/deterministic.h"
#include "support/emulator.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

Tensor indices_below(int64_t bound, const Shape& shape, DType dtype = i64) {
  return sample(shape, dtype, {-static_cast<double>(bound), static_cast<double>(bound)});
}

auto put_along(int64_t axis) {
  return [axis](const Tensor& t, const Tensor& indices, const Tensor& values) {
    index_put(t, indices, values, axis);
  };
}

auto add_along(int64_t axis) {
  return [axis](const Tensor& t, const Tensor& indices, const Tensor& values) {
    scatter_add(t, indices, values, axis);
  };
}

SNUG_SUITE(Scatter, every_mode);
SNUG_RUN_GENERIC(Scatter);

TEST_P(Scatter, KeepsTheLastOfRepeatsOrAddsThemAll) {
  const Tensor indices = tensor_of({3, 0, -2, 3}, i32);
  const Tensor t = tensor_of({10, 20, 30, 40, 50});
  call(put_along(0), t, indices, tensor_of({1, 2, 3, 4}));
  EXPECT_TRUE(has_values(t, {2, 20, 30, 4, 50}));
  call(add_along(0), t, indices, tensor_of({1, 2, 3, 4}));
  EXPECT_TRUE(has_values(t, {4, 20, 30, 12, 50}));
  call([](const Tensor& x, const Tensor& i) { index_put(x, i, 7); }, t, indices);
  EXPECT_TRUE(has_values(t, {7, 20, 30, 7, 50}));
}

TEST_P(Scatter, TakesAnyAxisAndStrides) {
  const Tensor t = flip(transpose(slice(sample({4, 14, 5}), 1, {}, {}, 2), 0, 2), 0);
  const Tensor indices = transpose(indices_below(4, {3, 2}, i8));
  for (const auto& [axis, shape] : {std::pair{1, Shape{5, 2, 3, 1}}, {0, {3, 7, 4}}, {-1, {5, 7, 2, 3}}}) {
    EXPECT_TRUE(matches_reference(put_along(axis), {t, indices, sample(shape)})) << axis;
    EXPECT_TRUE(matches_reference(add_along(axis), {t, indices, sample(shape, bf16)})) << axis;
  }
  EXPECT_TRUE(
      matches_reference(put_along(1), {sample({2, 9, 8}, bf16), indices_below(9, {}), sample({2, 8})}));
}

TEST_P(Scatter, AddsEveryDtype) {
  for (const DType dtype : {f64, f16, c64, i64, i8, boolean}) {
    EXPECT_TRUE(matches_reference(add_along(0), {sample({30, 3}, dtype, {-100, 100}), indices_below(30, {50}),
                                                 sample({50, 3}, dtype, {-100, 100})}))
        << dtype_name(dtype);
  }
}

TEST_P(Scatter, SortsManyIndices) {
  const Tensor indices = indices_below(40, {9001});
  EXPECT_TRUE(matches_reference(put_along(0), {sample({50, 2}), indices, sample({9001, 2})}));
  EXPECT_TRUE(matches_reference(add_along(0), {sample({40, 2}, bf16), indices, sample({9001, 2}, bf16)}));
}

TEST_P(Scatter, PutsFewIndicesIntoManySlices) {
  // They go through a hash table, which one block fills or many do.
  for (const int64_t count : {300, 5000}) {
    const Tensor indices = indices_below(count / 4, {count}) * 64;
    EXPECT_TRUE(matches_reference(put_along(0), {sample({20 * count}), indices, sample({count})})) << count;
  }
}

TEST_P(Scatter, MovesWideSlicesInVectors) {
  const Tensor indices = indices_below(9, {20});
  EXPECT_TRUE(matches_reference(put_along(0), {sample({9, 3, 40}, bf16), indices, sample({20, 1, 40})}));
  EXPECT_TRUE(matches_reference(add_along(0), {sample({9, 264}, bf16), indices, sample({20, 264}, bf16)}));
}

TEST_P(Scatter, AddsManyValuesToFewSlices) {
  // Whole numbers, so that every order gives the same sums.
  const Tensor indices = indices_below(3, {20'011});
  const Tensor values = sample({20'011, 2}, i32, {-3, 4});
  for (const DType dtype : {f32, i64, f16}) {
    EXPECT_TRUE(matches_reference(add_along(0), {sample({4, 2}, i32).to(dtype), indices, values}))
        << dtype_name(dtype);
  }
  EXPECT_TRUE(matches_reference(add_along(1), {zeros({2, 4}, f16), indices, transpose(values)}));
}

TEST_P(Scatter, DealsManyHalvesIntoBuckets) {
  EXPECT_TRUE(matches_reference(
      put_along(0), {sample({70'001}, f16), indices_below(70'001, {270'001}), sample({270'001})}));
  EXPECT_TRUE(matches_reference(
      add_along(0),
      {sample({40'000, 3}, bf16), indices_below(40'000, {90'001}, i32), sample({90'001, 3}, bf16)}));
}

TEST_P(Scatter, AddsBucketsOfAnyMagnitude) {
  // Four values for each element, and their sum. All the other values go to one more element.
  const std::vector<std::array<double, 5>> sums = {{0x1p100, 0x1p75, -0x1p100, 0, 0x1p75},
                                                   {0x1p-133, 0x1p-133, 0x1p-130, 0, 0x1.4p-130},
                                                   {-3, -0.5, 1, 0x1p-90, -2.5},
                                                   {INFINITY, -1, INFINITY, 0, INFINITY},
                                                   {-INFINITY, 0x1p127, 0, 0, -INFINITY},
                                                   {INFINITY, -INFINITY, 0, 0, NAN},
                                                   {1, NAN, INFINITY, 0, NAN},
                                                   {0x1p127, 0x1p127, 0x1p127, 0, INFINITY}};
  constexpr int64_t count = 1 << 18;
  std::vector<double> values;
  std::vector<double> expected;
  for (const auto& sum : sums) {
    values.insert(values.end(), sum.begin(), sum.end() - 1);
    expected.push_back(sum.back());
  }
  expected.push_back(count);
  values.resize(count, 1);
  const Tensor t = zeros({count}, bf16);
  call(add_along(0), t, minimum(arange(count) >> 2, std::ssize(sums)), tensor_of(values, bf16));
  EXPECT_TRUE(equal(slice(t, 0, 0, std::ssize(expected)), tensor_of(expected, bf16)));
}

TEST_P(Scatter, SumsHalvesInF32) {
  const Tensor t = zeros({2}, bf16);
  call(add_along(0), t, ones({1024}, i64), ones({1024}, bf16));
  EXPECT_TRUE(equal(t, tensor_of({0, 1024}, bf16)));
}

TEST_P(Scatter, RepeatsBitForBitWhenDeterministic) {
  const Deterministic mode;
  const Tensor indices = indices_below(3, {3000}).to(device());
  const Tensor values = sample({3000, 4}).to(device());
  const Tensor first = zeros({3, 4});
  const Tensor second = zeros({3, 4});
  call(add_along(0), first, indices, values);
  scatter_add(second, indices, values);
  EXPECT_TRUE(equal(first, second));
  EXPECT_TRUE(matches_reference(add_along(0), {first, indices, values}));
}

TEST_P(Scatter, ReadsOverlappingValuesFirst) {
  const Tensor t = tensor_of({2, 0, 1}, i64);
  call([](const Tensor& x) { index_put(x, x, flip(x)); }, t);
  EXPECT_TRUE(has_values(t, {0, 2, 1}));
}

TEST_P(Scatter, ReportsABadIndexAndWritesNothingOutside) {
  for (const auto& scatter : {index_put, scatter_add}) {
    const Tensor buffer = zeros({16});
    const auto step = [&](const Tensor& indices) { scatter(slice(buffer, 0, 0, 5), indices, 1, 0); };
    EXPECT_TRUE(throws<IndexError>(
        [&] {
          call(step, arange(8));
          synchronize();
        },
        {"index", "size 5"}));
    EXPECT_TRUE(equal(slice(buffer, 0, 5, {}) + 1, ones({11})));
  }
}

SNUG_SUITE(Cumsum, every_mode);
SNUG_RUN_GENERIC(Cumsum);

auto sums_along(int64_t axis) {
  return [axis](const Tensor& t) { return cumsum(t, axis); };
}

TEST_P(Cumsum, GivesKnownSums) {
  const Tensor t = tensor_of({100, 100, -3, 4, 5, 6}, {2, 3}, i8);
  EXPECT_TRUE(equal(call(sums_along(1), t), tensor_of({100, 200, 197, 4, 9, 15}, {2, 3}, i64)));
  EXPECT_TRUE(equal(call(sums_along(0), t), tensor_of({100, 100, -3, 104, 105, 3}, {2, 3}, i64)));
  EXPECT_EQ(call(sums_along(0), empty({0, 3})).shape(), (Shape{0, 3}));
}

TEST_P(Cumsum, TakesAnyAxisDtypeAndStrides) {
  for (const int64_t axis : {0, 1, 2}) {
    EXPECT_TRUE(matches_reference(sums_along(axis), {flip(transpose(sample({9, 5, 300})), 1)})) << axis;
  }
  for (const DType dtype : {f64, bf16, c64, boolean}) {
    EXPECT_TRUE(matches_reference(sums_along(1), {sample({3, 70}, dtype)})) << dtype_name(dtype);
  }
}

TEST_P(Cumsum, CarriesSumsFromTileToTile) {
  EXPECT_TRUE(matches_reference(sums_along(1), {sample({2, 20011}, i32, {-1000, 1000})}));
  EXPECT_TRUE(matches_reference(sums_along(0), {sample({2999, 9})}));
  // Trees of several levels.
  EXPECT_TRUE(matches_reference(sums_along(0), {sample({2200, 72}, i8, {-9, 9}).to(f32)}));
  EXPECT_TRUE(matches_reference(sums_along(0), {sample({140'000}, i8)}));
}

TEST_P(Cumsum, MovesVectorsAlongAndAcrossLines) {
  for (const int64_t axis : {0, 1}) {
    EXPECT_TRUE(matches_reference(sums_along(axis), {transpose(sample({200, 24}, bf16))})) << axis;
    EXPECT_TRUE(matches_reference(sums_along(axis), {sample({1000, 3})})) << axis;
  }
}

SNUG_SUITE(ScatterOnGpu, gpu_modes);

TEST_P(ScatterOnGpu, MatchesTheReferenceWhereThreadsTakeSeveralPacks) {
  for (const DType dtype : {f32, bf16}) {
    const auto whole = [&](const Shape& shape) {
      return sample(shape, i8, {-3, 4}).to(Device::cpu()).to(dtype);
    };
    const Tensor indices = indices_below(900, {1100});
    for (const int64_t width : {1009, 2048}) {
      const Tensor values = whole({1100, width});
      EXPECT_TRUE(matches_reference(put_along(0), {whole({900, width}), indices, values}));
      EXPECT_TRUE(matches_reference(add_along(0), {whole({900, width}), indices, values}));
      EXPECT_TRUE(matches_reference(add_along(1), {whole({width, 900}), indices, transpose(values)}));
    }
  }
}

TEST_P(ScatterOnGpu, CumsumWaitsForTilesThatAreStillRunning) {
  const Tensor values = sample({1 << 23}, i8, {-3, 4});
  EXPECT_TRUE(matches_reference(sums_along(0), {values}));
  EXPECT_TRUE(equal(call(sums_along(0), reshape(values.to(device()).to(f32), {-1, 64})).to(i64),
                    cumsum(reshape(values, {-1, 64}), 0)));
}

SNUG_SUITE(LargeScatter, gpu_only);

TEST_P(LargeScatter, ReachesPast32Bits) {
  SNUG_NEEDS_MEMORY(5_GiB);
  const int64_t size = (int64_t{1} << 32) + 9;
  const Tensor t = zeros({size}, i8);
  const Tensor indices = from_vector<int64_t>({size - 1, 8, size - 1}, {3});
  index_put(t, indices, tensor_of({1, 2, 3}, i8));
  scatter_add(t, indices, 10);
  EXPECT_TRUE(has_values(take(t, indices), {23, 12, 23}));
  EXPECT_EQ(sum(t).item<int64_t>(), 35);
}

TEST_P(LargeScatter, CumsumReachesPast32Bits) {
  SNUG_NEEDS_MEMORY(17_GiB);
  const int64_t side = 65540;
  EXPECT_TRUE(has_values(select(select(cumsum(broadcast_to(ones({}), {side, side})), 0, -1), 0, -1), {side}));
  EXPECT_TRUE(has_values(select(cumsum(broadcast_to(ones({}), {side * side})), 0, -1), {side * side}));
}

TEST(ScatterKernels, ApplyABucketInPartsIfSharedMemoryIsSmall) {
  constexpr int64_t count = 360'000;
  const Tensor t = zeros({16 * count}, f16, Device::cpu());
  const Tensor indices = arange(count, Device::cpu()) * 16 + 3;
  const Tensor values = sample({count}, f16);
  {
    const EmulatedGpu gpu(75);
    scatter_add(t, indices, values);
  }
  EXPECT_TRUE(equal(slice(t, 0, 3, {}, 16), values));
}

TEST(ScatterErrors, NameTheCause) {
  const Tensor t = zeros({4, 3});
  EXPECT_TRUE(throws<TypeError>([&] { index_put(t, zeros({2}), 1); }, {"index_put", "f32"}));
  EXPECT_TRUE(throws<TypeError>([&] { scatter_add(t.to(i32), arange(2), 0.5); }, {"scatter_add", "i32"}));
  EXPECT_TRUE(throws<ShapeError>([&] { index_put(t, arange(2), t); }, {"(4, 3)", "(2, 3)"}));
  EXPECT_TRUE(throws<ShapeError>(
      [&] {
        index_put(broadcast_to(t, {2, 4, 3}), arange(2), 1);
      },
      {"broadcast"}));
  EXPECT_TRUE(throws<IndexError>([&] { scatter_add(zeros({0}), arange(1), 1); }, {"size 0"}));
}

TEST(ScatterKernels, CompileForEveryArchitecture) {
  SNUG_NEEDS_NVRTC();
  const auto meta = [](const Shape& shape, DType dtype) { return empty(shape, dtype, Device::meta()); };
  const auto work = [&] {
    index_put(meta({9, 8}, f16), meta({1}, i64), meta({8}, f32));
    scatter_add(meta({9, 8}, f32), meta({5000}, i32), meta({5000, 8}, bf16));
    scatter_add(meta({9, 8}, bf16), meta({5000}, i64), meta({5000, 8}, bf16));
    index_put(meta({1 << 20}, bf16), meta({1 << 20}, i64), meta({1 << 20}, bf16));
    cumsum(meta({1 << 20}, i32));
  };
  EXPECT_EQ(compile_kernels(work), 6 * std::ssize(supported_architectures));
}

}  // namespace
}  // namespace snug::test
