// The larger or smaller of two numbers in one instruction. The tests' host emulator has its own copy.
#pragma once

#include "jit/kernels/types.cuh"

constexpr bool has_extreme_or_nan = __CUDA_ARCH__ >= 800;

// NaN if either is, and -0 is below 0.
template <bool Largest>
DEVICE f32 extreme_or_nan(f32 a, f32 b) {
  f32 result;
  if constexpr (Largest) {
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  } else {
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  }
  return result;
}
