// The products of warp_product.cuh on Hopper's warpgroups, for f16 and bf16. Each only starts: its caller
// commits it, waits for it, and then pins its registers.
#pragma once

#include "jit/kernels/warp_product.cuh"
#include "jit/kernels/warpgroup.cuh"

constexpr int panel_columns = panel_row_bytes / 2;

// A matrix in shared memory, as panels one after the other. Rows and Columns are multiples of 16.
template <class T, int Rows, int Columns>
struct Panels {
  static constexpr u32 bytes = (Columns + panel_columns - 1) / panel_columns * Rows * panel_row_bytes;
  u32 start;

  // Before the swizzle, which the hardware applies to the addresses that it derives from this one.
  DEVICE PanelAddress address(int row, int column) const {
    return {start, u32((column / panel_columns * Rows + row) * panel_row_bytes + column % panel_columns * 2)};
  }

  // The block starts to copy a matrix with aligned rows, and zeros beyond it.
  template <int Threads>
  DEVICE void start_fill(const T* corner, i64 row_stride, i64 rows, int columns) const {
    const int row = threadIdx.x / 8, word = threadIdx.x % 8;
    const int filled = rows < Rows ? rows : Rows;
    const u32 to = start + address(row, 0).offset + (word ^ row % 8) * 16;
    const T* from = corner + row * row_stride + word * 8;
    if (Rows < Threads / 8 && row >= Rows) return;
    UNROLL for (int down = 0; down < Rows; down += Threads / 8, from += Threads / 8 * row_stride) {
      UNROLL for (int column = 0; column < Columns; column += panel_columns) {
        start_copy(to + address(down, column).offset, from + column,
                   row + down < filled && column + word * 8 < columns);
      }
    }
  }
};

// A fragment, rounded to T to be a left operand.
template <class T, int Columns>
struct Packed {
  Vec<u32, 4> at[Columns / 16];

  Packed() = default;
  DEVICE Packed(const Fragment<T, Columns>& wide) {
    UNROLL for (int k = 0; k < Columns; k += 16) at[k / 16] = left_operand(wide, k);
  }
};

template <class T, int Columns>
DEVICE void pin(Fragment<T, Columns>& c) {
  c.for_each([&](int block, int half, int i) { pin(c.at[block][half][i]); });
}

template <class T, int Columns>
DEVICE void pin(Packed<T, Columns>& a) {
  UNROLL for (int i = 0; i < Columns / 4; ++i) pin(a.at[i / 4][i % 4]);
}

// c = a times the transpose of b, over their first `Depth` columns. Each warpgroup takes its own rows of `a`.
template <int Depth, class T, int Rows, int Columns, int Width>
DEVICE void start_row_products(Fragment<T, Columns>& c, Panels<T, Rows, Width> a,
                               Panels<T, Columns, Width> b) {
  if constexpr (Rows > warpgroup_rows) a.start += warpgroup_id() * warpgroup_rows * panel_row_bytes;
  start_row_product<T, Columns, false>(&c.at[0][0][0], a.address(0, 0), b.address(0, 0));
  UNROLL for (int k = 16; k < Depth; k += 16)
      start_row_product<T, Columns, true>(&c.at[0][0][0], a.address(0, k), b.address(0, k));
}

// c += a times the columns of b from `first` on, which starts a panel.
template <class T, int Columns, int Depth, int Width>
DEVICE void start_product(Fragment<T, Columns>& c, const Packed<T, Depth>& a, Panels<T, Depth, Width> b,
                          u32 first = 0) {
  constexpr int rest = Columns % panel_columns, whole = Columns - rest;
  b.start += first * Depth * sizeof(T);
  UNROLL for (int k = 0; k < Depth; k += 16) {
    UNROLL for (int n = 0; n < whole; n += panel_columns)
        start_product<T, panel_columns>(&c.at[n / 8][0][0], a.at[k / 16], b.address(k, n));
    if constexpr (rest > 0) start_product<T, rest>(&c.at[whole / 8][0][0], a.at[k / 16], b.address(k, whole));
  }
}
