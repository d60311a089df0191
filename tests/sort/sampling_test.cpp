#include <snug/snug.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/emulator.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

struct Sampling : ModeTest {
  static Tensor logits() {
    return tensor_of({std::log(0.1), std::log(0.4), -INFINITY, std::log(0.2), std::log(0.3)});
  }

  /// Whether each class is drawn in proportion to its weight, within five standard deviations.
  static testing::AssertionResult draws(const SamplingOptions& options, const std::vector<double>& weights,
                                        const Tensor& row = logits()) {
    constexpr int64_t count = 4000;
    seed(1);
    const auto step = [&](const Tensor& x) { return categorical(broadcast_to(x, {count, 5}), options); };
    const std::vector<int64_t> drawn = call(step, row).to_vector<int64_t>();
    for (int64_t i = 0; i < std::ssize(weights); ++i) {
      const double share = weights[i] / std::accumulate(weights.begin(), weights.end(), 0.0);
      const auto seen = static_cast<double>(std::ranges::count(drawn, i));
      if (std::abs(seen - count * share) > 5 * std::sqrt(count * share * (1 - share)))
        return testing::AssertionFailure()
               << "class " << i << " came " << seen << " times, not " << count * share;
    }
    return testing::AssertionSuccess();
  }
};
SNUG_RUN_IN(Sampling, eager_and_captured);

TEST_P(Sampling, FollowsTheSoftmaxAtEachTemperature) {
  EXPECT_TRUE(draws({}, {1, 4, 0, 2, 3}));
  EXPECT_TRUE(draws({.temperature = 0.5}, {1, 16, 0, 4, 9}));
  EXPECT_TRUE(draws({.temperature = 0}, {0, 1, 0, 0, 0}));
  EXPECT_TRUE(draws({.temperature = 1e-300, .top_p = 0.9}, {0, 1, 0, 0, 0}));
  EXPECT_TRUE(draws({.temperature = 1e300}, {1, 1, 0, 1, 1}));
}

TEST_P(Sampling, KeepsTheLikeliest) {
  EXPECT_TRUE(draws({.top_k = 2}, {0, 4, 0, 0, 3}));
  EXPECT_TRUE(draws({.top_k = 99}, {1, 4, 0, 2, 3}));
  EXPECT_TRUE(draws({.top_p = 0.75}, {0, 4, 0, 2, 3}));
  EXPECT_TRUE(draws({.top_p = 1e-300}, {0, 1, 0, 0, 0}));
  // Each sees the probabilities that those before it leave.
  EXPECT_TRUE(draws({.top_k = 3, .top_p = 0.75}, {0, 4, 0, 0, 3}));
  EXPECT_TRUE(draws({.temperature = 0.5, .top_p = 0.75}, {0, 16, 0, 0, 9}));
}

TEST_P(Sampling, RepeatsWithItsSeed) {
  const auto draw = [](uint64_t value) {
    seed(value);
    return call([](const Tensor& x) { return categorical(x, {.top_k = 50}); }, zeros({20, 100}, bf16));
  };
  EXPECT_TRUE(equal(draw(7), draw(7)));
  EXPECT_FALSE(equal(draw(7), draw(8)));
}

TEST_P(Sampling, DrawsEvenlyAmongEqualLogitsOfAnySize) {
  for (const double size : {-1e9, 3e38, -3e38}) {
    const Tensor row = tensor_of({size, size, -INFINITY, size, size});
    EXPECT_TRUE(draws({}, {1, 1, 0, 1, 1}, row)) << size;
    EXPECT_TRUE(draws({.top_k = 4}, {1, 1, 0, 1, 1}, row)) << size;
    EXPECT_TRUE(draws({.temperature = 0}, {1, 0, 0, 0, 0}, row)) << size;
  }
}

SNUG_SUITE(BrokenLogits, every_mode);

TEST_P(BrokenLogits, AreAnIndexErrorWhereverTheyAre) {
  // The longer rows are split among blocks.
  for (const int64_t classes : {1, 3, 70'000}) {
    const auto draw = [&](double most, double last, const SamplingOptions& options) {
      std::vector<double> values(2 * classes, 0);
      std::fill(values.begin() + classes, values.end(), most);
      values.back() = last;
      const auto step = [&](const Tensor& x) { return categorical(x, options); };
      return call(step, tensor_of(values, {2, classes}, bf16)).template to_vector<int64_t>()[1];
    };
    for (const SamplingOptions& options :
         {SamplingOptions{}, {.temperature = 0}, {.top_k = 2}, {.top_k = 3, .top_p = 0.5}}) {
      SCOPED_TRACE(
          fmt::format("{} classes, temperature {}, top-k {}", classes, options.temperature, options.top_k));
      const std::vector<std::string> words = {"categorical", "NaN or +inf, or is all -inf"};
      EXPECT_TRUE(throws<IndexError>([&] { draw(50, NAN, options); }, words));
      EXPECT_TRUE(throws<IndexError>([&] { draw(50, INFINITY, options); }, words));
      EXPECT_TRUE(throws<IndexError>([&] { draw(-INFINITY, -INFINITY, options); }, words));
      EXPECT_EQ(draw(-INFINITY, -1e38, options), classes - 1);
    }
  }
}

TEST(SamplingKernels, Compile) {
  SNUG_NEEDS_NVRTC();
  const auto draw = [] {
    categorical(empty({1, 128'256}, bf16, Device::meta()));
    categorical(empty({4, 100}, f64, Device::meta()), {.temperature = 0});
  };
  EXPECT_GE(compile_kernels(draw), 2);
}

TEST(SamplingArguments, AreChecked) {
  const Tensor logits = zeros({3});
  EXPECT_TRUE(throws<Error>([&] { categorical(logits, {.temperature = -1}); }, {"temperature"}));
  EXPECT_TRUE(throws<Error>([&] { categorical(logits, {.top_k = -1}); }, {"top-k"}));
  EXPECT_TRUE(throws<Error>([&] { categorical(logits, {.top_p = NAN}); }, {"top-p"}));
  EXPECT_TRUE(throws<TypeError>([&] { categorical(logits.to(i32)); }, {"i32"}));
  EXPECT_TRUE(throws<ShapeError>([] { categorical(zeros({2, 0})); }, {"no classes"}));
}

}  // namespace
}  // namespace snug::test
