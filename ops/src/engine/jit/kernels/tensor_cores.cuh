// The PTX of tensor cores, of which the tests' host emulator has its own copy. The whole warp calls each
// function. Of an 8 x 8 matrix of 16-bit elements, lane `i` holds columns 2 * (i % 4) and the next of row i /
// 4, in one register.
#pragma once

#include "jit/kernels/prelude.cuh"

// Four 8 x 8 matrices from shared memory. Lane `i` points to row i % 8 of matrix i / 8.
template <bool TransposeEach>
DEVICE Vec<u32, 4> load_matrices(const void* row) {
  const u32 address = __cvta_generic_to_shared(row);
  Vec<u32, 4> q;
  if constexpr (TransposeEach) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q[0]), "=r"(q[1]), "=r"(q[2]), "=r"(q[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q[0]), "=r"(q[1]), "=r"(q[2]), "=r"(q[3])
                 : "r"(address)
                 : "memory");
  }
  return q;
}

// c (16 x 8) += a (16 x 16) times b (16 x 8).
template <class T>
DEVICE void multiply_add(f32 (&c)[2][2], const Vec<u32, 4>& a, u32 b_top, u32 b_bottom) {
  if constexpr (same_type<T, bf16>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(c[0][0]), "+f"(c[0][1]), "+f"(c[1][0]), "+f"(c[1][1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_top), "r"(b_bottom));
  } else if constexpr (__CUDA_ARCH__ >= 800) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(c[0][0]), "+f"(c[0][1]), "+f"(c[1][0]), "+f"(c[1][1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_top), "r"(b_bottom));
  } else {
    UNROLL for (int i = 0; i < 2; ++i) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, "
          "%3};"
          : "+f"(c[0][0]), "+f"(c[0][1]), "+f"(c[1][0]), "+f"(c[1][1])
          : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(i == 0 ? b_top : b_bottom));
    }
  }
}

// The nearest value with 10 bits of mantissa. It and the next function need sm_80.
DEVICE f32 round_to_tf32(f32 x) {
  u32 bits;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
#endif
  return bit_cast<f32>(bits);
}

// c (16 x 8) += a (16 x 8) times b (8 x 8), each cut short to TF32. Of an 8 x 4 quarter of `a`, or half of
// b's transpose, lane `i` holds column i % 4 of row i / 4.
DEVICE void multiply_add_tf32(f32 (&c)[2][2], const Vec<f32, 4>& a, const Vec<f32, 2>& b) {
  const auto x = bit_cast<Vec<u32, 4>>(a);
  const auto y = bit_cast<Vec<u32, 2>>(b);
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0][0]), "+f"(c[0][1]), "+f"(c[1][0]), "+f"(c[1][1])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
}
