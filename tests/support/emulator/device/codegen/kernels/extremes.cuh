// The host's version of the kernels' file of this name.
#pragma once

#include "jit/kernels/types.cuh"

constexpr bool has_extreme_or_nan = __CUDA_ARCH__ >= 800;

template <bool Largest>
DEVICE f32 extreme_or_nan(f32 a, f32 b) {
  if (a != a || b != b) return bit_cast<f32>(0x7fffffff);
  if (a == b) return (bit_cast<i32>(a) < 0) == Largest ? b : a;
  return (a > b) == Largest ? a : b;
}
