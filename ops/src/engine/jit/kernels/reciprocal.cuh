// The tests' host emulator has its own copy of this file.
#pragma once

#include "jit/kernels/prelude.cuh"

// One instruction, good to 1 rounding. Subnormal operands and results are 0.
DEVICE f32 rough_reciprocal(f32 x) {
  f32 result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
