// The tensor cores' instructions, made of shuffles, with the layouts that the PTX manual gives them.
#pragma once

#include "jit/kernels/prelude.cuh"

template <bool TransposeEach>
inline Vec<u32, 4> load_matrices(const void* row) {
  const int lane = threadIdx.x % 32;
  if (u64(row) % 16 != 0) __trap();
  const auto row_of = [&](int other) {
    return reinterpret_cast<const u16*>(__shfl_sync(~0u, u64(row), other));
  };
  Vec<u32, 4> matrices;
  for (int m = 0; m < 4; ++m) {
    Vec<u16, 2> pair;
    for (int i = 0; i < 2; ++i) {
      const int column = 2 * (lane % 4) + i;
      pair[i] = TransposeEach ? row_of(8 * m + column)[lane / 4] : row_of(8 * m + lane / 4)[column];
    }
    matrices[m] = bit_cast<u32>(pair);
  }
  return matrices;
}

template <class T>
inline void multiply_add(f32 (&c)[2][2], const Vec<u32, 4>& a, u32 b_top, u32 b_bottom) {
  const int lane = threadIdx.x % 32;
  const auto terms_of = [](int other, u32 first, u32 second) {
    return bit_cast<Vec<T, 4>>(__shfl_sync(~0u, first | u64(second) << 32, other));
  };
  for (int member = 0; member < 4; ++member) {
    Vec<T, 4> rows[2], columns[2];
    for (int i = 0; i < 2; ++i) {
      rows[i] = terms_of(lane / 4 * 4 + member, a[i], a[i + 2]);
      columns[i] = terms_of((2 * (lane % 4) + i) * 4 + member, b_top, b_bottom);
    }
    for (int e = 0; e < 16; ++e)
      c[e / 8][e / 4 % 2] += widen(rows[e / 8][e % 4]) * widen(columns[e / 4 % 2][e % 4]);
  }
}

inline f32 cut_to_tf32(f32 x) { return x != x ? x : bit_cast<f32>(bit_cast<u32>(x) & 0xffffe000); }
inline f32 round_to_tf32(f32 x) { return x != x ? x : cut_to_tf32(bit_cast<f32>(bit_cast<u32>(x) + 0x1000)); }

inline void multiply_add_tf32(f32 (&c)[2][2], const Vec<f32, 4>& a, const Vec<f32, 2>& b) {
  if (__CUDA_ARCH__ < 800) __trap();
  // A quad holds a row of `a` or a column of `b`, and one exchange gives each lane all the warp's values.
  const auto gather = [](f32(&terms)[8], int quad, f32 first, f32 second, const u64* all = nullptr) {
    unsigned mask = ~0u;
    const Vec<f32, 2> own = {cut_to_tf32(first), cut_to_tf32(second)};
    if (all == nullptr) all = snug_emulator::runtime->exchange(mask, bit_cast<u64>(own));
    __builtin_memcpy(terms, all + 4 * quad, sizeof terms);
    return all;
  };
  const int lane = threadIdx.x % 32;
  f32 rows[2][8], columns[2][8];
  for (int i = 0; i < 2; ++i) gather(rows[i], lane / 4, a[i], a[i + 2]);
  gather(columns[1], lane % 4 * 2 + 1, 0, 0, gather(columns[0], lane % 4 * 2, b[0], b[1]));
  for (int e = 0; e < 32; ++e) c[e / 16][e / 8 % 2] += rows[e / 16][e % 8] * columns[e / 8 % 2][e % 8];
}
