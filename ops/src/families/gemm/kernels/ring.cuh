#pragma once

#include "jit/kernels/prelude.cuh"

// A place in a ring of stages, and the phase of its barriers.
template <int Stages>
struct RingPosition {
  u32 stage = 0, parity = 0;

  DEVICE void advance() {
    if (++stage < Stages) return;
    stage = 0;
    parity ^= 1;
  }
};
