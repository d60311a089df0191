// The arithmetic of activations, for generated kernels and for the epilogues of products.
#pragma once

#include "jit/kernels/prelude.cuh"

// a / (1 + exp(x)). The fast division is good to 2 roundings, and gives 0 for a divisor past 2^126.
DEVICE f32 over_one_plus_exp(f32 a, f32 x) { return __fdividef(a, 1 + expf(x)); }
DEVICE f64 over_one_plus_exp(f64 a, f64 x) { return a / (1 + exp(x)); }

// (1 + tanh(u)) / 2 is sigmoid(2u), which takes one exponential and does not cancel in the left tail.
template <class T>
DEVICE T gelu_by_tanh(T a) {
  return over_one_plus_exp(a, a * (T(-1.5957691216057308) - T(0.07135481627260025) * a * a));
}
