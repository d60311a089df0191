// The PTX behind the kernels that stream a matrix. The tests' host emulator replaces this file.
#pragma once

#include "jit/kernels/prelude.cuh"

// Starts to copy 16 bytes from global to shared memory, past the registers and L1. sm_75 can only do it now.
DEVICE void start_copy(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(u32(__cvta_generic_to_shared(to))), "l"(from)
               : "memory");
#else
  *static_cast<uint4*>(to) = *static_cast<const uint4*>(from);
#endif
}

// Makes a batch of the copies that this thread has started since the last.
DEVICE void end_copy_batch() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's batches but the `Newest`.
template <int Newest>
DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Newest) : "memory");
#endif
}

// Of two pairs of 16-bit floats. bf16 needs sm_80.
template <class Half>
DEVICE u32 add_pairs(u32 a, u32 b) {
  u32 sum;
  if constexpr (same_type<Half, f16>) {
    asm("add.f16x2 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(0x3f803f80), "r"(b));
  }
  return sum;
}
