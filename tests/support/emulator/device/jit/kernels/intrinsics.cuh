// The host's version of the kernels' file of this name.
#pragma once

#include "jit/kernels/types.cuh"

DEVICE void start_next_kernel() {}
DEVICE void await_inputs() {}

DEVICE f32 f16_to_f32(f16 x) {
  const u32 magnitude = u32(x.bits & 0x7fff) << 13;
  // Scaling moves the exponent's bias, and makes denormals normal.
  const f32 value = (x.bits & 0x7c00) == 0x7c00 ? bit_cast<f32>(magnitude | 0x7f800000)
                                                : bit_cast<f32>(magnitude) * 0x1p112f;
  return x.bits >> 15 ? -value : value;
}

DEVICE f16 f32_to_f16(f32 x) {
  if (x != x) return {0x7fff};
  const u32 sign = bit_cast<u32>(x) >> 16 & 0x8000;
  const f32 size = fabsf(x);
  if (size >= 65520) return {u16(sign | 0x7c00)};
  if (size < 0x1p-14f) return {u16(sign | u32(rintf(size * 0x1p24f)))};
  const u32 bits = bit_cast<u32>(size) - (112 << 23);
  return {u16(sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13)};
}

DEVICE bf16 f32_to_bf16(f32 x) {
  const u32 bits = bit_cast<u32>(x);
  return {x != x ? u16(0x7fff) : u16((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

template <class Half>
DEVICE u32 pack_halves(f32 low, f32 high) {
  if constexpr (same_type<Half, f16>) {
    return f32_to_f16(low).bits | u32(f32_to_f16(high).bits) << 16;
  } else {
    return f32_to_bf16(low).bits | u32(f32_to_bf16(high).bits) << 16;
  }
}

constexpr bool converts_fp8 = false;
template <class Fp8>
u8 convert_to_fp8(f32 x);

template <class T>
DEVICE T* global_pointer(u64 address) {
  return reinterpret_cast<T*>(address);
}

DEVICE f32 rough_exp2(f32 x) { return x < -126 ? 0 : __builtin_exp2f(x); }

DEVICE void prefetch_to_l2(const void*) {}
DEVICE void prefetch_to_l2(const void*, u32) {}

template <class T>
DEVICE T* dynamic_shared(u32 byte_offset = 0) {
  return reinterpret_cast<T*>(static_cast<u8*>(snug_emulator::runtime->dynamic_shared) + byte_offset);
}
