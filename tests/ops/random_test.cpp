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
