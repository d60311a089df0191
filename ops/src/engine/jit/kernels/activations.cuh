// The arithmetic of activations, for generated kernels and for the epilogues of products.
#pragma once

#include "jit/kernels/reciprocal.cuh"

// a / (1 + exp(x)). The fast division is good to 2 roundings, and gives 0 for a divisor past 2^126.
DEVICE f32 over_one_plus_exp(f32 a, f32 x) { return __fdividef(a, 1 + expf(x)); }
DEVICE f64 over_one_plus_exp(f64 a, f64 x) { return a / (1 + exp(x)); }

// The derivative of over_one_plus_exp(a, x), where -x has the derivative `slope`.
template <class T>
DEVICE T gate_slope(T a, T x, T slope) {
  const T s = over_one_plus_exp(T(1), x);
  // It is s * (1 - s). Far out it is 0 or NaN, and the other factors may have overflowed.
  const T bell = exp(x) * s * s;
  return bell > 0 ? fma(bell * a, slope, s) : s;
}

template <class T>
DEVICE T silu_slope(T a) {
  return gate_slope(a, -a, T(1));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which takes one exponential and does not cancel in the left tail. 2u is
// a * (linear + cubic * a^2). Generated code gets no multiply-add that is not written out.
constexpr f64 gelu_linear = 1.5957691216057308, gelu_cubic = 0.07135481627260025;
constexpr f64 gelu_log2_e = 1.4426950408889634;

DEVICE f64 gelu_exponent(f64 a) { return a * fma(-gelu_cubic, a * a, -gelu_linear); }
DEVICE f64 gelu_by_tanh(f64 a) { return over_one_plus_exp(a, gelu_exponent(a)); }
DEVICE f64 gelu_by_tanh_slope(f64 a) {
  return gate_slope(a, gelu_exponent(a), fma(3 * gelu_cubic, a * a, gelu_linear));
}

// exp(-2u). Its argument is rounded already, so a more careful exponential would gain nothing.
DEVICE f32 gelu_odds(f32 a) {
  return rough_exp2(a * fma(f32(-gelu_cubic * gelu_log2_e), a * a, f32(-gelu_linear * gelu_log2_e)));
}
DEVICE f32 gelu_by_tanh(f32 a) { return a * rough_reciprocal(1 + gelu_odds(a)); }
DEVICE f32 gelu_by_tanh_slope(f32 a) {
  const f32 odds = gelu_odds(a), s = rough_reciprocal(1 + odds), bell = odds * s * s;
  return bell > 0 ? fma(bell * a, fma(f32(3 * gelu_cubic), a * a, f32(gelu_linear)), s) : s;
}

// The exact GELU is a * P(a), where P is the normal distribution function.
constexpr f64 normal_peak = 0.3989422804014327;

DEVICE f64 normal_below(f64 a) { return 0.5 * erfc(a * -0.70710678118654752); }
DEVICE f64 gelu_by_erf(f64 a) { return a * normal_below(a); }
DEVICE f64 gelu_by_erf_slope(f64 a) {
  return fma(fmax(fmin(a, 40.0), -40.0) * normal_peak, exp(a * a * -0.5), normal_below(a));
}

// In f32, P(-|a|) is bell(a) * tail_ratio(a). That takes a third of the instructions of erfc, which would
// outlast both a pass over 16-bit values and the product whose epilogue it is.
DEVICE f32 normal_bell(f32 a) { return rough_exp2(a * a * f32(-gelu_log2_e / 2)); }

// A minimax polynomial, with a relative error of 1e-7 wherever the bell is not 0.
DEVICE f32 normal_tail_ratio(f32 a) {
  constexpr f32 terms[] = {-0.152769457f, 0.185352053f, -0.0376521604f, 0.120855719f,
                           0.103469427f,  0.122459313f, 0.121640208f};
  const f32 u = rough_reciprocal(fma(fabs(a), 0.305f, 1.0f));
  f32 sum = 0.0366449363f;
  UNROLL for (const f32 term : terms) sum = fma(sum, u, term);
  return sum * u;
}

DEVICE f32 gelu_by_erf(f32 a) {
  const f32 tail = normal_bell(a) * normal_tail_ratio(a);
  return a * (a < 0 ? tail : 1 - tail);
}

DEVICE f32 gelu_by_erf_slope(f32 a) {
  const f32 at_left = normal_bell(a) * fma(fmin(fabs(a), 40.0f), f32(-normal_peak), normal_tail_ratio(a));
  return a < 0 ? at_left : 1 - at_left;
}
