// What the kernels with a running softmax share.
#pragma once

#include "jit/kernels/prelude.cuh"

constexpr f32 log2_e = 1.44269504f;

DEVICE f32 minus_infinity() { return -bit_cast<f32>(0x7f800000u); }

// exp(x), for a result that is rounded to T.
template <class T>
DEVICE Wide<T> exponential(Wide<T> x) {
  if constexpr (is_half<T>) {
    return rough_exp2(x * log2_e);
  } else {
    return exp(x);
  }
}

// What to subtract from the terms of a softmax whose largest is `peak`. If all are hidden, that would be NaN.
template <class W>
DEVICE W shift_for(W peak) {
  return peak == minus_infinity() ? 0 : peak;
}

// Makes a running softmax's `peak` at least `other`, and returns the factor for the sums that it has so far.
template <class T>
DEVICE Wide<T> raise_peak(Wide<T>& peak, Wide<T> other) {
  const Wide<T> old = peak;
  peak = fmax(peak, other);
  return exponential<T>(old - shift_for(peak));
}
