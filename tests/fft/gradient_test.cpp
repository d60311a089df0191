// Transforms and convolutions are linear in each operand, so a gradient is right if and only if
// <f(d), w> = <d, gradient of <f(x), w>> for every direction d. No finite differences are needed.

#include <snug/snug.h>

#include <cmath>

#include "direct.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

using enum ConvMode;

constexpr Tolerance staged{.roundings = 48};

Tensor on_device(const Tensor& t) { return mirror({t}, default_device())[0]; }

Tensor inner(const Tensor& a, const Tensor& b) { return sum(a.dtype() == c64 ? real(a * conj(b)) : a * b); }

/// Whether <a, b> equals <c, d>, to within the rounding of their terms.
testing::AssertionResult same_inner_product(const Tensor& a, const Tensor& b, const Tensor& c,
                                            const Tensor& d) {
  const auto product = [](const Tensor& left, const Tensor& right) {
    const Dense u = Dense::of(left);
    const Dense v = Dense::of(right);
    std::pair<double, double> sum_and_squares;
    for (size_t i = 0; i < u.values.size(); ++i) {
      sum_and_squares.first += (u.values[i] * std::conj(v.values[i])).real();
      sum_and_squares.second += std::norm(u.values[i] * v.values[i]);
    }
    return sum_and_squares;
  };
  if (c.shape() != d.shape())
    return testing::AssertionFailure() << "the gradient is " << format_shape(d.shape());
  const auto [forward, squares] = product(a, b);
  const double backward = product(c, d).first;
  const double allowed = staged.roundings * epsilon(d.dtype()) * std::sqrt(squares);
  if (std::abs(forward - backward) <= allowed) return testing::AssertionSuccess();
  return testing::AssertionFailure() << forward << " going forward, " << backward << " going back";
}

struct FftGradient : ModeTest {
  template <class Linear>
  static testing::AssertionResult is_adjoint(Linear f, const Tensor& x) {
    const Tensor direction = sample(x.shape(), x.dtype());
    const Tensor image = f(direction);
    const Tensor weights = sample(image.shape(), image.dtype());
    const auto step = [&](const Tensor& t, const Tensor& w) {
      return value_and_grad([&] { return inner(f(t), w); }, {t}).grads[0];
    };
    return same_inner_product(image, weights, direction, call(step, on_device(x), on_device(weights)));
  }

  static void expect_adjoints(const Shape& signal, const Shape& kernel, DType dtype, ConvMode mode,
                              FftConvOptions options = {}) {
    const Tensor x = sample(signal, dtype);
    const Tensor k = sample(kernel, dtype);
    const Tensor y = fft_conv(x, k, mode, options);
    const Tensor weights = sample(y.shape(), dtype);
    const auto step = [&](const Tensor& a, const Tensor& b, const Tensor& w) {
      return value_and_grad([&] { return inner(fft_conv(a, b, mode, options), w); }, {a, b}).grads;
    };
    const std::vector<Tensor> grads = call(step, on_device(x), on_device(k), on_device(weights));
    SCOPED_TRACE(format_shape(signal) + format_shape(kernel) + " in mode " +
                 std::to_string(static_cast<int>(mode)));
    const Tensor dx = sample(signal, dtype);
    const Tensor dk = sample(kernel, dtype);
    EXPECT_TRUE(same_inner_product(fft_conv(dx, k, mode, options), weights, dx, grads[0]));
    EXPECT_TRUE(same_inner_product(fft_conv(x, dk, mode, options), weights, dk, grads[1]));
  }
};
SNUG_RUN_IN(FftGradient, eager_and_captured);

TEST_P(FftGradient, OfEachTransform) {
  for (const int64_t n : {6, 13}) {
    SCOPED_TRACE(n);
    EXPECT_TRUE(is_adjoint([n](const Tensor& x) { return fft(x, n); }, sample({3, 9})));
    EXPECT_TRUE(is_adjoint([n](const Tensor& x) { return ifft(x, n, 0); }, sample({9, 2}, c64)));
    EXPECT_TRUE(is_adjoint([n](const Tensor& x) { return rfft(x, n, -1, FftNorm::ortho); }, sample({3, 9})));
    EXPECT_TRUE(is_adjoint([n](const Tensor& x) { return irfft(x, n); }, sample({3, 5}, c64)));
    EXPECT_TRUE(is_adjoint([n](const Tensor& x) { return rfftn(x, {4, n}); }, sample({2, 5, 9})));
    EXPECT_TRUE(is_adjoint([n](const Tensor& x) { return irfftn(x, {5, n}); }, sample({2, 4, 5}, c64)));
  }
}

TEST_P(FftGradient, OfEachMode) {
  for (const ConvMode mode : {circular, causal, full, same, valid}) {
    expect_adjoints({3, 2, 21}, {2, 6}, f32, mode);
    expect_adjoints({2, 1, 9, 7}, {3, 4, 2}, f64, mode, {.axes = 2});
  }
  expect_adjoints({5}, {12}, c64, valid);
  expect_adjoints({2, 5}, {12}, f32, causal, {.cufft = true});
}

TEST_P(FftGradient, OfAGradient) {
  const Tensor x = sample({2, 12}, f64);
  // A kernel's gradient is linear in the signal.
  const auto kernel_gradient = [&](const Tensor& signal) {
    const Tensor k = zeros({5}, f64, signal.device());
    return value_and_grad([&] { return sum(fft_conv(signal, k, circular) * arange(12, f64, k.device())); },
                          {k})
        .grads[0];
  };
  EXPECT_TRUE(is_adjoint(kernel_gradient, x));
}

/// The correlation kernels, against the reference's gradients.
struct FftGradientKernels : ModeTest {
  static testing::AssertionResult matches(const Shape& signal, const Shape& kernel, DType dtype,
                                          ConvMode mode) {
    const auto step = [mode](const Tensor& x, const Tensor& k, const Tensor& w) {
      return value_and_grad([&] { return sum(fft_conv(x, k, mode) * w); }, {x, k}).grads;
    };
    const Tensor x = sample(signal, dtype);
    const Tensor k = sample(kernel, compute_dtype(dtype));
    return matches_reference(step, {x, k, sample(fft_conv(x, k, mode).shape(), dtype)}, staged);
  }
};
SNUG_RUN_IN(FftGradientKernels, kernel_modes);

TEST_P(FftGradientKernels, SumOverTheBatch) { EXPECT_TRUE(matches({5, 3, 256}, {3, 256}, bf16, causal)); }

TEST_P(FftGradientKernels, SumOverSegments) {
  EXPECT_TRUE(matches({2, 9001}, {2, 20}, f32, same));
  EXPECT_TRUE(matches({3, 1000}, {1000}, f64, circular));
}

TEST_P(FftGradientKernels, TooLongToSumInRegisters) { EXPECT_TRUE(matches({2, 8192}, {8192}, f32, causal)); }

TEST_P(FftGradientKernels, ReachTheKernelThroughItsSpectrum) {
  const auto step = [](const Tensor& x, const Tensor& k, const Tensor& w) {
    const auto reused =
        value_and_grad([&] { return sum(fft_conv(x, KernelSpectrum(k, 256, causal)) * w); }, {x, k});
    const auto direct = value_and_grad([&] { return sum(fft_conv(x, k, causal) * w); }, {x, k});
    return std::tuple{reused.grads[0], direct.grads[0], reused.grads[1], direct.grads[1]};
  };
  const auto [dx, expected_dx, dk, expected_dk] =
      call(step, on_device(sample({5, 3, 256}, bf16)), on_device(sample({3, 256})),
           on_device(sample({5, 3, 256}, bf16)));
  EXPECT_TRUE(equal(dx, expected_dx));
  EXPECT_TRUE(equal(dk, expected_dk));
}

TEST(FftGradientOfNothing, IsZero) {
  const Tensor k = sample({4});
  EXPECT_TRUE(equal(value_and_grad(
                        [&] {
                          return sum(fft_conv(empty({0, 8}), k));
                        },
                        {k})
                        .grads[0],
                    zeros({4})));
}

}  // namespace
}  // namespace snug::test
