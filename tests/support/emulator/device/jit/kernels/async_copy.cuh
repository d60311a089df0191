// Each copy is done at once, so a buffer that is reused too early shows, and a missing wait does not.
#pragma once

#include "jit/kernels/prelude.cuh"

inline u32 shared_start() { return 0; }

inline void start_copy(u32 to, const void* from, bool is_inside) {
  store(dynamic_shared<u8>(to), is_inside ? load<16>(static_cast<const u8*>(from)) : Vec<u8, 16>{});
}
inline void await_copies() { __syncthreads(); }
