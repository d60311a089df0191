// Everything in the prelude that needs PTX. The tests' host emulator has its own copy of this file.
#pragma once

#include "jit/kernels/types.cuh"

// Lets the next kernel start, once every block has called this or ended. A kernel that calls it before
// `await_inputs` lets several wait behind it.
DEVICE void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Every kernel calls this before it touches memory that others write, in all its threads. On sm_90 a kernel
// is launched while the one before it is still running, which hides the gap between them; this waits for that
// one's results. Pointers must not be __restrict__, which would let the compiler move loads ahead of the
// wait.
DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  start_next_kernel();
}

DEVICE f32 f16_to_f32(f16 x) {
  f32 result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}

DEVICE f16 f32_to_f16(f32 x) {
  f16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  return result;
}

DEVICE bf16 f32_to_bf16(f32 x) {
#if __CUDA_ARCH__ >= 800
  // The paired form runs on the main pipeline; the scalar one shares a slow unit with exp and log.
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(x), "f"(0.0f));
  return {u16(pair >> 16)};
#else
  const u32 bits = bit_cast<u32>(x);
  return {x != x ? u16(0x7fff) : u16((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

// Two values in one instruction: `low` in the low 16 bits.
template <class Half>
DEVICE u32 pack_halves(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (same_type<Half, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  if constexpr (same_type<Half, f16>) {
    return f32_to_f16(low).bits | u32(f32_to_f16(high).bits) << 16;
  } else {
    return f32_to_bf16(low).bits | u32(f32_to_bf16(high).bits) << 16;
  }
#endif
}

// The bits of the nearest finite 8-bit float, in one instruction, which needs sm_89.
constexpr bool converts_fp8 = __CUDA_ARCH__ >= 890;
template <class Fp8>
DEVICE u8 convert_to_fp8(f32 x) {
  u16 pair;
  if constexpr (same_type<Fp8, e4m3>) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0f), "f"(x));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0f), "f"(x));
  }
  return pair;
}

// One instruction, good to 2 roundings. Subnormal results are 0.
DEVICE f32 rough_exp2(f32 x) {
  f32 result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Tells the compiler that the address is global memory, which it cannot see in an integer.
template <class T>
DEVICE T* global_pointer(u64 address) {
  return static_cast<T*>(__cvta_global_to_generic(address));
}

DEVICE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// The same for a range, whose address and size are multiples of 16. It needs sm_90.
DEVICE void prefetch_to_l2(const void* address, u32 bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

// The launch's dynamic shared memory, aligned to 16 bytes.
template <class T>
DEVICE T* dynamic_shared(u32 byte_offset = 0) {
  extern __shared__ __align__(16) u8 dynamic_shared_bytes[];
  return reinterpret_cast<T*>(dynamic_shared_bytes + byte_offset);
}
