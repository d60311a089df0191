#include <snug/snug.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "support/fixtures.h"

namespace snug::test {
namespace {

constexpr int64_t draws = 100'000;

/// The largest gap between the values' distribution and `cdf`, scaled so that a true sample passes 2 once in
/// 1,500 times (Kolmogorov's test). The seed is fixed, so a test does not come and go.
double distance(const Tensor& t, double (*cdf)(double)) {
  std::vector<double> values = t.to_vector<double>();
  std::sort(values.begin(), values.end());
  const auto count = static_cast<double>(values.size());
  double gap = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    gap = std::max(gap, std::abs(cdf(values[i]) - (static_cast<double>(i) + 0.5) / count));
  }
  return gap * std::sqrt(count);
}

class Random : public ModeTest {
 protected:
  void SetUp() override {
    ModeTest::SetUp();
    if (!IsSkipped()) seed(7);
  }
};
SNUG_RUN_IN(Random, every_mode);

TEST_P(Random, HasItsDistribution) {
  const auto [uniform, normal, next] =
      call([] { return std::tuple(rand({draws}), randn({draws}), randn({draws})); });
  EXPECT_LT(distance(uniform, [](double x) { return x; }), 2);
  EXPECT_LT(distance(normal, [](double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }), 2);

  // Neither neighbours nor successive draws are correlated, within four standard errors.
  const std::vector<double> a = normal.to_vector<double>();
  const std::vector<double> b = next.to_vector<double>();
  EXPECT_LT(std::abs(std::inner_product(a.begin() + 1, a.end(), a.begin(), 0.0)), 4 * std::sqrt(draws));
  EXPECT_LT(std::abs(std::inner_product(a.begin(), a.end(), b.begin(), 0.0)), 4 * std::sqrt(draws));
}

TEST_P(Random, NeverRoundsUpToOne) {
  for (const DType dtype : {bf16, f16, f64}) {
    const std::vector<double> values = call([&] { return rand({draws}, dtype); }).to_vector<double>();
    const auto [low, high] = std::minmax_element(values.begin(), values.end());
    EXPECT_TRUE(*low >= 0 && *low < 0.01 && *high > 0.99 && *high < 1) << dtype_name(dtype);
  }
}

TEST_P(Random, IntegersFillTheirRangeEvenly) {
  const std::vector<int> values = call([] { return randint(-2, 3, {draws}, i8); }).to_vector<int>();
  int64_t in_range = 0;
  for (int value = -2; value < 3; ++value) {
    const int64_t count = std::count(values.begin(), values.end(), value);
    EXPECT_NEAR(count, draws * 0.2, 4 * std::sqrt(draws * 0.2 * 0.8));
    in_range += count;
  }
  EXPECT_EQ(in_range, draws);
  const Tensor widest = call([] { return randint(INT64_MIN, INT64_MAX, {draws}); });
  EXPECT_LT(distance(widest, [](double x) { return x * 0x1p-64 + 0.5; }), 2);
  EXPECT_THROW(randint(3, 3, {1}), Error);
  EXPECT_THROW(randint(0, 300, {1}, u8), Error);
}

TEST_P(Random, IntegersRoundToTheNearestValueInTheirRange) {
  struct Row {
    DType dtype;
    int64_t low, high;
    double first, last;
  };
  constexpr int64_t far = int64_t{1} << 53;
  for (const Row& row : {Row{bf16, 0, 1000, 0, 996},
                         {bf16, -1023, -513, -1020, -516},
                         {f16, 4097, 4108, 4100, 4104},
                         {f32, 1 << 25, (1 << 25) + 8, 0x1p25, 0x1p25 + 4},
                         {c64, 1 << 25, (1 << 25) + 8, 0x1p25, 0x1p25 + 4},
                         {f64, 2 * far + 1, 2 * far + 12, 0x1p54 + 4, 0x1p54 + 8},
                         {boolean, 0, 2, 0, 1}}) {
    const auto draw = [&](DType dtype) {
      seed(7);
      return call([&] { return randint(row.low, row.high, {10'000}, dtype); });
    };
    std::vector<double> expected = draw(i64).to(row.dtype).to_vector<double>();
    for (double& value : expected) value = std::clamp(value, row.first, row.last);
    EXPECT_EQ(draw(row.dtype).to_vector<double>(), expected) << dtype_name(row.dtype) << " from " << row.low;
  }
  EXPECT_TRUE(throws<TypeError>([] { randint(0, 100'000, {1}, f16); }, {"99999", "f16"}));
  EXPECT_TRUE(throws<TypeError>([] { randint(2, 5, {1}, boolean); }, {"boolean"}));
  EXPECT_TRUE(
      throws<TypeError>([] { randint(1001, 1004, {1}, bf16); }, {"bf16 has no value in [1001, 1004)"}));
}

TEST_P(Random, NewWeightsStayWithinTheirBound) {
  // The nearest bf16 and f16 are both above it.
  const double bound = 1 / std::sqrt(14);
  for (const DType dtype : {bf16, f16}) {
    nn::Parameters parameters;
    const nn::Linear layer(parameters, "layer", 14, 5000, {.dtype = dtype});
    const auto largest = max(abs(layer.weight)).item<double>();
    EXPECT_TRUE(largest <= bound && largest > bound * (1 - epsilon(dtype))) << largest;
  }
}

TEST_P(Random, IsTheSameOnEveryDevice) {
  const auto draw = [] { return std::tuple(rand({3, 37}), randint(0, 1000, {101}), randn({5, 21})); };
  const auto [uniform, integers, normal] = call(draw);
  std::tuple<Tensor, Tensor, Tensor> expected;
  on_reference([&] {
    seed(7);
    expected = draw();
  });
  EXPECT_TRUE(equal(uniform, std::get<0>(expected)));
  EXPECT_TRUE(equal(integers, std::get<1>(expected)));
  EXPECT_TRUE(close(normal, std::get<2>(expected)));
}

// Programs may depend on these numbers.
TEST_P(Random, KeepsItsNumbersForASeed) {
  const std::vector<Tensor> drawn = call([] {
    return std::vector{rand({3}),      rand({3}, bf16),        rand({3}, f16),
                       rand({3}, f64), randint(-5, 1000, {3}), randint(0, int64_t{1} << 40, {3}),
                       randn({3}),     randn({3}, f64)};
  });
  const std::vector<std::vector<double>> released = {
      {0.3768642544746399, 0.18186348676681519, 0.5552330017089844},
      {0.5625, 0.93359375, 0.7265625},
      {0.91845703125, 0.07080078125, 0.68212890625},
      {0.5073559725667237, 0.8188288628552642, 0.9710008491968003},
      {692, 184, 62},
      {979257198389, 75257213075, 1032532956376},
      {0.09182232618331909, 1.0959919691085815, 1.2163764238357544},
      {-0.9015269858757992, 0.11098951394194316, -0.21828821584247077}};
  for (size_t i = 0; i < drawn.size(); ++i) {
    const Tensor expected = tensor_of(released[i], drawn[i].dtype());
    // A GPU's logarithm and cosine round in their own way.
    const bool is_exact = i < 6 || mode() == Mode::cpu || mode() == Mode::cpu_captured;
    EXPECT_TRUE(is_exact ? equal(drawn[i], expected) : close(drawn[i], expected)) << i;
  }
}

TEST_P(Random, RepeatsOnlyFromTheSameState) {
  const auto draw = [] { return call([] { return rand({64}); }); };
  const Tensor first = draw();
  const Tensor saved = clone(generator_state());
  const Tensor second = draw();
  EXPECT_FALSE(equal(first, second));
  seed(7);
  EXPECT_TRUE(equal(draw(), first));
  seed(7 + (uint64_t{1} << 32));
  EXPECT_FALSE(equal(draw(), first));
  generator_state().assign(saved);
  EXPECT_TRUE(equal(draw(), second));
}

}  // namespace
}  // namespace snug::test
