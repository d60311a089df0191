// i8 as operands of the tensor cores. The conversion unit would set a kernel's speed, so a byte, offset by
// 128, becomes the low bits of a 16-bit float instead. That float is subnormal or next to it, and so
// proportional to those bits. One multiply-add then removes the offset, exactly.
#pragma once

#include "gemm/kernels/streaming.cuh"

// What to multiply a sum by. No bf16 is large enough to bring the least one up to 1.
template <class Half>
constexpr f32 byte_unit = same_type<Half, f16> ? 512 : 64;

// Four i8, over `byte_unit`, as two pairs.
template <class Half>
DEVICE Vec<u32, 2> bytes_as_pairs(u32 bytes) {
  // 2^15 and -128 / 512, or 2^127 and -128 / 64.
  constexpr u32 factor = same_type<Half, f16> ? 0x78007800 : 0x7f007f00;
  constexpr u32 offset = same_type<Half, f16> ? 0xb400b400 : 0xc000c000;
  const u32 shifted = bytes ^ 0x80808080;
  return {multiply_add_pairs<Half>(__byte_perm(shifted, 0, 0x4140), factor, offset),
          multiply_add_pairs<Half>(__byte_perm(shifted, 0, 0x4342), factor, offset)};
}
