// The arithmetic of activations, for generated kernels and for the epilogues of products.
#pragma once

#include "jit/kernels/prelude.cuh"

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

template <class T>
DEVICE T gelu_exponent(T a) {
  return a * fma(T(-gelu_cubic), a * a, T(-gelu_linear));
}

template <class T>
DEVICE T gelu_by_tanh(T a) {
  return over_one_plus_exp(a, gelu_exponent(a));
}

template <class T>
DEVICE T gelu_by_tanh_slope(T a) {
  return gate_slope(a, gelu_exponent(a), fma(T(3 * gelu_cubic), a * a, T(gelu_linear)));
}
