// A matrix product for any dtypes and strides. A block computes a tile of the result in registers, from
// panels of the operands that it converts on their way to shared memory.
#pragma once

#include "gemm/kernels/panel.cuh"

template <class P>
DEVICE void multiply(const void* left, const void* right, void* result, const void* bias,
                     const void* residual) {
  using Sum = typename P::Sum;
  using Rows = Panel<Sum, typename P::Left, P::tile_m, P::m, P::k>;
  using Columns = Panel<Sum, typename P::Right, P::tile_n, P::n, P::k>;
  constexpr u64 tiles_m = (P::m + P::tile_m - 1) / P::tile_m, tiles_n = (P::n + P::tile_n - 1) / P::tile_n;

  __shared__ typename Rows::Shared shared_rows;
  __shared__ typename Columns::Shared shared_columns;
  const int row_owner = threadIdx.x % side, column_owner = threadIdx.x / side;

  for (u64 tile = blockIdx.x; tile < P::tiles; tile += gridDim.x) {
    const u64 batch = tile / (tiles_m * tiles_n);
    Rows rows{static_cast<const typename Rows::Element*>(left) + P::Left::start(batch),
              i64(tile % tiles_m) * P::tile_m};
    Columns columns{static_cast<const typename Columns::Element*>(right) + P::Right::start(batch),
                    i64(tile / tiles_m % tiles_n) * P::tile_n};
    Sum sums[Columns::owned][Rows::owned] = {};

    rows.fetch(0);
    columns.fetch(0);
    for (i64 first_k = 0; first_k < P::k; first_k += depth) {
      rows.publish(shared_rows);
      columns.publish(shared_columns);
      __syncthreads();
      // The next panels are on their way while these are multiplied.
      if (first_k + depth < P::k) {
        rows.fetch(first_k + depth);
        columns.fetch(first_k + depth);
      }
      _Pragma("unroll 4") for (int k = 0; k < depth; ++k) {
        const auto a = Rows::read(shared_rows, k, row_owner);
        const auto b = Columns::read(shared_columns, k, column_owner);
        UNROLL for (int j = 0; j < Columns::owned; ++j) {
          UNROLL for (int i = 0; i < Rows::owned; ++i) sums[j][i] = sums[j][i] + a[i] * b[j];
        }
      }
      __syncthreads();
    }

    UNROLL for (int j = 0; j < Columns::owned; ++j) {
      UNROLL for (int i = 0; i < Rows::owned; ++i) {
        const i64 row = rows.first_line + Rows::owned_line(row_owner, i);
        const i64 column = columns.first_line + Columns::owned_line(column_owner, j);
        if (row >= P::m || column >= P::n) continue;
        finish<P>(sums[j][i], result, bias, residual, batch, row, column);
      }
    }
  }
}
