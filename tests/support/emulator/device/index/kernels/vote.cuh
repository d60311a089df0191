// The host's version of the kernels' file of this name.
#pragma once

#include "jit/kernels/prelude.cuh"

DEVICE u32 lanes_that_agree(u32 value, u32 bit) { return __match_any_sync(~0u, value & bit); }
