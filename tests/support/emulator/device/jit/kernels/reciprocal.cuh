// The host's version of the kernels' file of this name.
#pragma once

#include "jit/kernels/prelude.cuh"

DEVICE f32 rough_reciprocal(f32 x) { return fabsf(x) > 0x1p126f ? 0 * (1 / x) : 1 / x; }
