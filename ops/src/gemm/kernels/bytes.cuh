#pragma once

#include "gemm/kernels/streaming.cuh"

// Four i8 as two pairs of 16-bit floats, exactly. The conversion unit would set a kernel's speed, so each
// byte becomes the low bits of a float instead.
template <class Half>
DEVICE Vec<u32, 2> bytes_as_pairs(u32 bytes) {
  Vec<u32, 2> pairs;
  UNROLL for (int i = 0; i < 2; ++i) {
    const auto under = [&](u32 low, u32 high) { return __byte_perm(low, high, i == 0 ? 0x4140 : 0x4342); };
    if constexpr (same_type<Half, f16>) {
      // 1024 + (128 + x), less 1152.
      pairs[i] = add_pairs<Half>(under(bytes ^ 0x80808080, 0x64), 0xe480e480);
    } else {
      // A bf16 holds only 7 bits that way: 128 + those, less 128 or, with the sign bit, 256.
      pairs[i] = add_pairs<Half>(under(bytes & 0x7f7f7f7f, 0x43), under(bytes & 0x80808080, 0xc3));
    }
  }
  return pairs;
}
