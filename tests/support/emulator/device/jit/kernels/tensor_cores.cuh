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
