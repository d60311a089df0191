// What the headers promise beyond one op's values: dtypes, shapes, edge cases and errors.

#include <snug/snug.h>

#include <cmath>

#include "support/fixtures.h"

namespace snug::test {
namespace {

using T = const Tensor&;

TEST(Promotion, NumbersHaveAKindButNoWidth) {
  const auto of = [](DType dtype) { return ones({2}, dtype); };
  EXPECT_EQ((of(f16) * 0.5).dtype(), f16);
  EXPECT_EQ((2 - of(i8)).dtype(), i8);
  EXPECT_EQ((of(i8) * 0.5).dtype(), f32);
  EXPECT_EQ((of(boolean) + 1).dtype(), i64);
  EXPECT_EQ((of(f16) + of(bf16)).dtype(), f32);
  EXPECT_EQ((of(f16) + ones({}, f64)).dtype(), f64);
  EXPECT_EQ((of(i32) / of(i32)).dtype(), f32);
  EXPECT_EQ(exp(of(i64)).dtype(), f32);
  EXPECT_EQ(floor(of(i64)).dtype(), i64);
  EXPECT_EQ(abs(of(c64)).dtype(), f32);
  EXPECT_EQ((of(f64) < 1).dtype(), boolean);
  EXPECT_EQ((of(f16) += of(f32)).dtype(), f16);
  EXPECT_EQ(sum(of(u8)).dtype(), i64);
  EXPECT_EQ(sum(of(bf16)).dtype(), bf16);
  EXPECT_EQ(mean(of(boolean)).dtype(), f32);
  EXPECT_EQ(max(of(i8)).dtype(), i8);
  EXPECT_EQ(concat({of(i8), of(f16)}).dtype(), f16);
  EXPECT_EQ(layer_norm(of(bf16), of(f32), of(f32)).dtype(), bf16);
  EXPECT_TRUE((transpose(ones({2, 3})) + 1).is_contiguous());
}

TEST(Arguments, OfTheWrongKindAreTypeErrors) {
  const Tensor real_valued = ones({2});
  EXPECT_TRUE(throws<TypeError>([&] { real_valued& real_valued; }, {"f32"}));
  EXPECT_THROW(static_cast<void>(ones({2}, c64) < 1), TypeError);
  EXPECT_THROW(max(ones({2}, c64)), TypeError);
  EXPECT_THROW(ones({2}, i8) + 1000, TypeError);
  EXPECT_THROW(take(real_valued, real_valued), TypeError);
  EXPECT_THROW(take(real_valued, ones({2}, boolean)), TypeError);
  EXPECT_THROW(rand({2}, i32), TypeError);
}

TEST(Arguments, OfTheWrongShapeAreShapeErrors) {
  const Tensor t = ones({2, 3});
  EXPECT_TRUE(throws<ShapeError>([&] { t + ones({2}); }, {"add", "(2, 3)", "(2,)"}));
  EXPECT_TRUE(throws<ShapeError>([&] { sum(t, 2); }, {"sum"}));
  EXPECT_THROW(sum(t, {1, -1}), ShapeError);
  EXPECT_THROW(softmax(t, -3), ShapeError);
  EXPECT_THROW(layer_norm(t, ones({2})), ShapeError);
  EXPECT_THROW(layer_norm(t, ones({3}), ones({2})), ShapeError);
  EXPECT_THROW(concat({}), ShapeError);
  EXPECT_THROW(concat({t, ones({2, 1})}, 0), ShapeError);
  EXPECT_THROW(stack({t, ones({1, 3})}), ShapeError);
  EXPECT_THROW(pad(t, {{-1, 0}}), ShapeError);
  EXPECT_THROW(pad(t, {{0, 0}, {0, 0}, {0, 0}}), ShapeError);
  EXPECT_THROW(pad(t, {{INT64_MAX, 1}}), ShapeError);
  EXPECT_TRUE(throws<ShapeError>(
      [&] {
        nn::pad(t, {{0, 3}}, nn::PadMode::reflect);
      },
      {"pad", "(0, 3)", "reflect"}));
  EXPECT_TRUE(throws<ShapeError>(
      [&] {
        nn::pad(t, {{4, 0}}, nn::PadMode::wrap);
      },
      {"pad", "(2, 3)", "wrap"}));
  EXPECT_TRUE(throws<ShapeError>([&] { nn::pad(ones({0}), {{1, 0}}, nn::PadMode::edge); }, {"no elements"}));
  EXPECT_TRUE(throws<ShapeError>([&] { nn::roll(t, 1, 2); }, {"roll"}));
  EXPECT_TRUE(throws<ShapeError>([&] { nn::repeat(t, -1, 0); }, {"repeat", "count"}));
  EXPECT_THROW(nn::tile(t, {INT64_MAX}), ShapeError);
  EXPECT_TRUE(throws<ShapeError>([&] { nn::upsample_nearest(t, {2, 2, 2}); }, {"3 sizes", "(2, 3)"}));
  EXPECT_TRUE(throws<ShapeError>([&] { nn::sliding_windows(t, 1, 2, 1, 3); }, {"longer", "(2, 3)"}));
  EXPECT_TRUE(throws<ShapeError>([&] { nn::sliding_windows(t, 1, 2, 0); }, {"step"}));
  EXPECT_THROW(nn::sliding_windows(t, 1, 2).assign(0), ShapeError);
  EXPECT_THROW(take_along_axis(t, zeros({2}, i64)), ShapeError);
  EXPECT_THROW(tril(ones({3})), ShapeError);
  EXPECT_THROW(zeros({-1}), ShapeError);
}

SNUG_SUITE(Creation, every_mode);

TEST_P(Creation, FillsWithTheNumbersOwnDType) {
  const int64_t odd = (int64_t{1} << 60) + 1;
  const auto [integers, flags, halves, like] = call([&] {
    return std::tuple(full({2}, odd), full({}, true), ones({1, 2}, f16), zeros_like(arange(2)));
  });
  EXPECT_TRUE(equal(integers, from_vector<int64_t>({odd, odd}, {2})));
  EXPECT_TRUE(equal(flags, tensor_of({1}, Shape{}, boolean)));
  EXPECT_TRUE(equal(halves, tensor_of({1, 1}, {1, 2}, f16)));
  EXPECT_TRUE(equal(like, tensor_of({0, 0}, i64)));
}

TEST_P(Creation, CountsInSteps) {
  EXPECT_TRUE(equal(call([] { return arange(3, f16); }), tensor_of({0, 1, 2}, f16)));
  EXPECT_TRUE(equal(call([] { return arange(5, -2, -3); }), tensor_of({5, 2, -1}, i64)));
  EXPECT_TRUE(equal(call([] { return arange(0, 1, 0.25); }), tensor_of({0, 0.25, 0.5, 0.75})));
  EXPECT_EQ(call([] { return arange(INT64_MAX - 4, INT64_MAX, 3); }).to_vector<int64_t>(),
            (std::vector<int64_t>{INT64_MAX - 4, INT64_MAX - 1}));
  EXPECT_THROW(arange(INT64_MIN, INT64_MAX), ShapeError);
  EXPECT_EQ(call([] { return arange(3, 1); }).shape(), Shape{0});
  EXPECT_THROW(arange(0, 1, 0), Error);
  EXPECT_THROW(arange(0, INFINITY), Error);
}

SNUG_SUITE(Integers, every_mode);

TEST_P(Integers, DivideTowardsMinusInfinity) {
  for (const DType dtype : {i32, i64}) {
    const auto [quotient, rest] =
        call([](T a, T b) { return std::pair(floor_divide(a, b), a % b); },
             tensor_of({-7, 7, -7, 7, 5}, dtype), tensor_of({2, -2, -2, 2, 0}, dtype));
    EXPECT_TRUE(has_values(quotient, {-4, -4, 3, 3, 0}));
    EXPECT_TRUE(has_values(rest, {1, -1, -1, 1, 0}));
  }
}

TEST_P(Integers, WrapAfterEachOp) {
  EXPECT_TRUE(
      has_values(call([](T x) { return floor_divide(x + x, 2); }, tensor_of({100, -128}, i8)), {-28, 0}));
  EXPECT_TRUE(
      has_values(call([](T x) { return floor_divide(x, -1); }, tensor_of({INT32_MIN}, i32)), {INT32_MIN}));
  EXPECT_TRUE(has_values(call([](T x) { return pow(x, -3); }, tensor_of({2, 1, -1}, i32)), {0, 1, -1}));
  EXPECT_TRUE(has_values(call([](T x) { return sum(x); }, tensor_of({255, 255}, u8)), {510}));
}

SNUG_SUITE(Numerics, every_mode);

TEST_P(Numerics, SoftmaxOfARowThatStartsWithMinusInfinity) {
  for (const int64_t length : {3000, 200'000}) {
    std::vector<double> row(length, -INFINITY);
    std::vector<double> expected(length, 0);
    std::fill(row.end() - 4, row.end(), 7);
    std::fill(expected.end() - 4, expected.end(), 0.25);
    EXPECT_TRUE(has_values(call([](T x) { return softmax(x); }, tensor_of(row)), expected)) << length;
  }
}

TEST_P(Numerics, VarianceSurvivesALargeMean) {
  const Tensor x = sample({4, 4096}, f32, {1999, 2001});
  // The mean is rounded at 2000, and the spread that divides it is 0.58. E[x^2] - E[x]^2 is off by about 1.
  EXPECT_TRUE(matches_reference([](T t) { return layer_norm(t); }, {x}, {.roundings = 4, .scale = 2000}));
  EXPECT_TRUE(matches_reference([](T t) { return var(t, -1); }, {x}, {.roundings = 4, .scale = 2000}));
  Tensor deviations;
  on_reference([&] { deviations = var(layer_norm(x.to(f64), {}, {}, 0), -1); });
  // The reference adds in order, with a rounding for each term. The other formula would lose 7 digits.
  EXPECT_TRUE(has_values(deviations, {1, 1, 1, 1}, {.roundings = 4096}));
}

TEST_P(Numerics, HalvesAccumulateInF32) {
  // Their own precision stops counting at 2048 and at 256.
  const std::vector<double> all_ones(32768, 1);
  EXPECT_TRUE(has_values(call([](T x) { return sum(x); }, tensor_of(all_ones, f16)), {32768}));
  EXPECT_TRUE(
      has_values(call([](T x) { return sum(x, 0); }, tensor_of(all_ones, {16384, 2}, bf16)), {16384, 16384}));
  EXPECT_TRUE(has_values(call([](T x) { return mean(x); }, tensor_of({60000, 60000}, f16)), {60000}));
  EXPECT_TRUE(has_values(call([](T x) { return rms_norm(x); }, tensor_of({60000, -60000}, f16)), {1, -1}));
}

TEST_P(Numerics, LongSumsAreAccurateAndRepeat) {
  const Tensor x = sample({1'000'003}, f32, {0, 1});
  const auto total = [](T t) { return sum(t); };
  EXPECT_TRUE(matches_reference(total, {x}));
  EXPECT_TRUE(equal(call(total, x.to(device())), call(total, x.to(device()))));
}

TEST_P(Numerics, EmptyReductionsGiveTheirIdentityOrThrow) {
  const Tensor none = empty({2, 0});
  EXPECT_TRUE(has_values(call([](T x) { return sum(x, 1); }, none), {0, 0}));
  EXPECT_TRUE(has_values(call([](T x) { return prod(x, 1); }, none), {1, 1}));
  EXPECT_TRUE(has_values(call([](T x) { return mean(x); }, none), {NAN}));
  EXPECT_TRUE(has_values(call([](T x) { return all(x) & ~any(x); }, none), {1}));
  EXPECT_EQ(call([](T x) { return max(x, 0); }, none).shape(), Shape{0});
  EXPECT_EQ(call([](T x) { return softmax(x); }, none).shape(), none.shape());
  EXPECT_THROW(call([](T x) { return argmax(x, 1); }, none), ShapeError);
  EXPECT_THROW(call([](T x) { return min(x); }, none), ShapeError);
}

TEST_P(Numerics, KeepTheSignOfZero) {
  const Tensor zero = tensor_of({0.0, -0.0});
  EXPECT_TRUE(has_values(call([](T x) { return 1 / -x; }, zero), {-INFINITY, INFINITY}));
  EXPECT_TRUE(has_values(call([](T x) { return 1 / abs(x); }, zero), {INFINITY, INFINITY}));
}

SNUG_SUITE(Indices, every_mode);

TEST_P(Indices, OutOfRangeThrowAndTheNextOpWorks) {
  const Tensor t = tensor_of({1, 2, 3, 4, 5});
  const auto taken = [&](double index) {
    return call([](T x, T i) { return take(x, i); }, t, tensor_of({0, index}, i64)).to_vector<float>();
  };
  EXPECT_TRUE(throws<IndexError>([&] { taken(5); }, {"take", "index 5", "size 5"}));
  EXPECT_TRUE(throws<IndexError>([&] { taken(-6); }, {"index -6"}));
  EXPECT_TRUE(throws<IndexError>([&] { taken(0x1p32); }, {"index 4294967296"}));
  EXPECT_EQ(taken(-5), (std::vector<float>{1, 1}));
}

TEST_P(Indices, MayBeEmptyOrZeroDimensional) {
  const Tensor t = tensor_of({1, 2, 3, 4}, {2, 2});
  const auto columns = [](T x, T i) { return take(x, i, 1); };
  EXPECT_TRUE(equal(call(columns, t, tensor_of({1}, Shape{}, i32)), tensor_of({2, 4})));
  EXPECT_EQ(call(columns, t, empty({0}, i64)).shape(), (Shape{2, 0}));
  EXPECT_THROW(call(columns, empty({2, 0}), tensor_of({0}, i64)).to_vector<float>(), IndexError);
  EXPECT_TRUE(equal(call([](T x, T none) { return concat({none, x, none}); }, t, empty({0, 2})), t));
  EXPECT_TRUE(has_values(call([](T none) { return pad(none, {{1, 1}}, 3); }, empty({0})), {3, 3}));
}

/// Shapes at which a reduction changes its schedule: short rows, a warp's, a block's, and more than fits.
SNUG_SUITE(ReductionShapes, kernel_modes);

TEST_P(ReductionShapes, AllMatchTheReference) {
  const auto reductions = [](T x) { return std::tuple(sum(x, -1), argmax(x, 0), softmax(x), layer_norm(x)); };
  for (const Shape& shape :
       {Shape{3001, 1}, Shape{1000, 3}, Shape{70, 128}, Shape{9, 1025}, Shape{3, 8192}, Shape{2, 70'001}}) {
    // Integers of few values, so that sums are exact and maxima tie.
    Tensor x;
    on_reference([&] { x = sample(shape, i32, {0, 4}).to(f32); });
    EXPECT_TRUE(matches_reference(reductions, {x})) << format_shape(shape);
  }
}

}  // namespace
}  // namespace snug::test
