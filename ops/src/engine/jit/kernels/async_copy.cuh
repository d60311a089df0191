// Copies into shared memory that pass through no register, from sm_80 on. The tests' host emulator has its
// own copy of this file.
#pragma once

#include "jit/kernels/prelude.cuh"

// The address, in shared memory, of the launch's dynamic part. A kernel that uses it has no static part.
DEVICE u32 shared_start() {
  extern __shared__ __align__(1024) u8 shared_panels[];
  return __cvta_generic_to_shared(shared_panels);
}

// Starts a copy of 16 bytes. Unless `is_inside`, it writes zeros and reads nothing.
DEVICE void start_copy(u32 to, const void* from, bool is_inside) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(is_inside ? 16 : 0)
               : "memory");
#else
  store(dynamic_shared<u32>(to - shared_start()), load_if<4>(is_inside, static_cast<const u32*>(from)));
#endif
}

// Waits for all the block's copies, and lets Hopper's products see them.
DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.wait_all; fence.proxy.async.shared::cta;" ::: "memory");
#elif __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}
