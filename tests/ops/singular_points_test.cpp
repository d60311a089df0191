// Reductions and their derivatives where the usual formulas fail, against values that were worked out on
// paper.

#include <snug/snug.h>

#include <cmath>
#include <limits>

#include "support/fixtures.h"

namespace snug::test {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

constexpr double inf = std::numeric_limits<double>::infinity();

/// Of the sum of the result.
Function gradient_of(const Function& function) {
  return
      [function](const Tensor& x) { return value_and_grad([&] { return sum(function(x)); }, {x}).grads[0]; };
}

Function element_of(const Function& function, int64_t position) {
  return [=](const Tensor& x) { return select(flatten(function(x)), 0, position); };
}

Function hessian_of(const Function& function) {
  return [function](const Tensor& x) {
    std::vector<Tensor> rows;
    rows.reserve(x.size());
    for (int64_t i = 0; i < x.size(); ++i)
      rows.push_back(gradient_of(element_of(gradient_of(function), i))(x));
    return stack(rows);
  };
}

Tensor log_sum(const Tensor& x) { return logsumexp(x, -1); }
Tensor log_weights(const Tensor& x) { return log_softmax(x); }
Tensor product(const Tensor& x) { return prod(x, -1); }

SNUG_SUITE(SingularPoints, every_mode);

TEST_P(SingularPoints, TheSlopesOfLogsumexpAddUpTo1AtAnyOffset) {
  for (const auto& [dtype, offset] :
       {std::pair{f32, -1e9}, {f32, 0x1.fffffep127}, {bf16, -1e9}, {f64, -1e300}})
    EXPECT_TRUE(has_values(call(gradient_of(log_sum), full({2}, offset, dtype)), {0.5, 0.5})) << offset;
  EXPECT_TRUE(has_values(call(hessian_of(log_sum), full({2}, -1e9)), {0.25, -0.25, -0.25, 0.25}));
}

TEST_P(SingularPoints, AnImpossibleRowOfLogsumexpHasNoDerivatives) {
  const auto nested = [](const Tensor& x) { return log_sum(log_sum(x)); };
  const Tensor x = tensor_of({-inf, -inf, 0, 0}, {2, 2});
  EXPECT_TRUE(has_values(call(gradient_of(nested), x), {0, 0, 0.5, 0.5}));
  EXPECT_TRUE(has_values(call(gradient_of(element_of(gradient_of(nested), 2)), x), {0, 0, 0.25, -0.25}));
  EXPECT_TRUE(has_values(call(gradient_of(log_sum), tensor_of({inf, 3, inf, -inf}, {2, 2})), {1, 0, 1, 0}));
}

TEST_P(SingularPoints, AConfidentRowKeepsItsSmallTerms) {
  for (const auto& [dtype, gap] : {std::pair{f32, 18.0}, {bf16, 18.0}, {f64, 40.0}}) {
    const Tensor x = tensor_of({0, -gap, -gap}, dtype);
    const double rare = std::exp(-gap);
    EXPECT_TRUE(has_values(call(log_weights, x), {-2 * rare, -gap, -gap})) << dtype_name(dtype);
    EXPECT_TRUE(has_values(call(log_sum, x), {2 * rare})) << dtype_name(dtype);
    EXPECT_TRUE(has_values(call(gradient_of(element_of(log_weights, 0)), x), {2 * rare, -rare, -rare}))
        << dtype_name(dtype);
  }
}

TEST_P(SingularPoints, GradientsOfA16BitSoftmaxDoNotShowTheRoundingOfItsResult) {
  // The weights add up to 1, whatever the input.
  const auto weights = [](const Tensor& x) { return softmax(x); };
  EXPECT_TRUE(has_values(call(gradient_of(weights), zeros({3}, bf16)), {0, 0, 0}, {.scale = 1}));
  // Each logarithm is -log(7000), which bf16 has to within 0.02.
  const Tensor gradient = call(gradient_of(element_of(log_weights, 0)), zeros({7000}, bf16));
  EXPECT_TRUE(has_values(select(gradient, 0, 1), {-1.0 / 7000}));
}

TEST_P(SingularPoints, AProductHasBothDerivativesAtZeros) {
  EXPECT_TRUE(has_values(call(hessian_of(product), tensor_of({0, 2, 3})), {0, 3, 2, 3, 0, 0, 2, 0, 0}));
  EXPECT_TRUE(has_values(call(hessian_of(product), tensor_of({0, 0, 3})), {0, 3, 0, 3, 0, 0, 0, 0, 0}));
}

TEST_P(SingularPoints, AProductThatIsOutOfRangeHasAGradient) {
  const Tensor x = tensor_of({0x1p100, 0x1p90, 0x1p-100, 0x1p-90, inf, 2}, {3, 2});
  EXPECT_TRUE(has_values(call(gradient_of(product), x), {0x1p90, 0x1p100, 0x1p-90, 0x1p-100, 2, inf}));
}

TEST_P(SingularPoints, TiesAndNaNsShareTheGradientOfAnExtreme) {
  const Tensor x = tensor_of({1, 3, 3, -inf, -inf, -inf, 2, NAN, inf}, {3, 3});
  constexpr double third = 1.0 / 3;
  EXPECT_TRUE(has_values(call(gradient_of([](const Tensor& t) { return max(t, 1); }), x),
                         {0, 0.5, 0.5, third, third, third, 0, 1, 0}));
  EXPECT_TRUE(has_values(call(gradient_of([](const Tensor& t) { return min(t, 0); }), x),
                         {0, 0, 0, 1, 0, 1, 0, 1, 0}));
}

TEST_P(SingularPoints, EachMaximumOfAResidualGetsItsGradient) {
  if (mode() == Mode::emulated) do_not_emulate("matmul");
  const auto step = [](const Tensor& a, const Tensor& b, const Tensor& residual) {
    return sum(gradient_of([&](const Tensor& x) { return max(x + matmul(a, b), 0); })(residual).to(f32), 0);
  };
  const auto matrix = [] { return sample({64, 64}, f16).to(device()); };
  // Each share of a tie is rounded.
  EXPECT_TRUE(close(call(step, matrix(), matrix(), matrix()), ones({64}), {epsilon(f16) / epsilon(f32)}));
}

TEST_P(SingularPoints, NormsTakeRowsWhoseSquaresAreOutOfRange) {
  const auto rms = [](const Tensor& x) { return rms_norm(x); };
  const auto layer = [](const Tensor& x) { return layer_norm(x); };
  for (const auto& [dtype, size] : {std::pair{f32, 0x1p70}, {bf16, 0x1p120}, {f64, 0x1p900}}) {
    // Its mean is 0, and its root mean square is 5 times `size`.
    const Tensor x = tensor_of({size, -size, 7 * size, -7 * size}, dtype);
    EXPECT_TRUE(has_values(call(rms, x), {0.2, -0.2, 1.4, -1.4})) << size;
    EXPECT_TRUE(has_values(call(layer, x), {0.2, -0.2, 1.4, -1.4})) << size;
    const double unit = 1 / (500 * size);
    EXPECT_TRUE(
        has_values(call(gradient_of(element_of(rms, 0)), x), {99 * unit, unit, -7 * unit, 7 * unit}, {}))
        << size;
    EXPECT_TRUE(has_values(call(gradient_of(element_of(layer, 0)), x),
                           {74 * unit, -24 * unit, -32 * unit, -18 * unit}, {}))
        << size;
  }
  const auto without_eps = [](const Tensor& x) { return rms_norm(x, {}, 0); };
  EXPECT_TRUE(has_values(call(without_eps, tensor_of({0x1p-100, 0x7p-100})), {0.2, 1.4}));
}

TEST_P(SingularPoints, VarianceNeitherOverflowsEarlyNorSeesTheRoundingOfItsMean) {
  const auto variance = [](const Tensor& x) { return var(x); };
  EXPECT_TRUE(has_values(call(variance, tensor_of({0x1.8p63, -0x1.8p63, 0x1.8p63, -0x1.8p63})), {0x2.4p126}));
  EXPECT_TRUE(has_values(call(variance, full({4}, 3e38)), {0}));
  // The mean is 2^24 + 1/2, where f32 has only even numbers.
  const Tensor x = tensor_of({0x1p24, 0x1p24, 0x1p24, 0x1p24 + 2});
  EXPECT_TRUE(has_values(call(variance, x), {0.75}));
  EXPECT_TRUE(has_values(call(gradient_of(variance), x), {-0.25, -0.25, -0.25, 0.75}));
}

TEST_P(SingularPoints, F16GradientsStayInRangeOnTheirWay) {
  const auto scaled = [](const Function& function, double scale) {
    return gradient_of([=](const Tensor& x) { return function(x).to(f32) * scale; });
  };
  EXPECT_TRUE(has_values(
      call(scaled([](const Tensor& x) { return square(x); }, 0.25), tensor_of({40000}, f16)), {20000}));
  EXPECT_TRUE(has_values(
      call(scaled([](const Tensor& x) { return var(x); }, 0x1p-24), tensor_of({-128, -128, 128, 128}, f16)),
      {-0x1p-18, -0x1p-18, 0x1p-18, 0x1p-18}));
}

TEST_P(SingularPoints, TheTermsOfAnF16GainsGradientNeedNotFitInF16) {
  const auto step = [](const Tensor& gain, const Tensor& x, const Tensor& upstream) {
    return gradient_of([&](const Tensor& t) { return x * t * upstream; })(gain);
  };
  const Tensor gain = ones({1}, f16);
  EXPECT_TRUE(has_values(call(step, gain, tensor_of({512, -511}, f16), full({2}, 1024, f16)), {1024}));
  EXPECT_TRUE(
      has_values(call(step, gain, full({1024}, 0x1p-13, f16), full({1024}, 0x1p-13, f16)), {0x1p-16}));
}

TEST_P(SingularPoints, TheMagnitudeOfAComplexZeroHasNoDerivatives) {
  const auto magnitude = [](const Tensor& x) { return abs(complex(select(x, 0, 0), select(x, 0, 1))); };
  EXPECT_TRUE(has_values(call(gradient_of(magnitude), zeros({2})), {0, 0}));
  EXPECT_TRUE(has_values(call(hessian_of(magnitude), zeros({2})), {0, 0, 0, 0}));
}

TEST_P(SingularPoints, TheBoundsOfAClipGetTheGradientOfWhatPassesThem) {
  const auto clipped = [](const Tensor& bounds) {
    return clip(arange(6, f32), select(bounds, 0, 0), select(bounds, 0, 1));
  };
  EXPECT_TRUE(has_values(call(gradient_of(clipped), tensor_of({1, 3})), {1, 2}));
  EXPECT_TRUE(has_values(call(gradient_of(clipped), tensor_of({3, 1})), {0, 6}));
}

}  // namespace
}  // namespace snug::test
