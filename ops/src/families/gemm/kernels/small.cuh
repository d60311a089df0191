// A product that takes a few microseconds is bound by latency: too few tiles to fill the GPU, each with a
// long chain of loads. Here a block has a tile of only 16 x 16, loads hundreds of terms at once, and its
// threads share those terms, so that the sum is split with no second kernel.
#pragma once

#include "gemm/kernels/panel.cuh"

template <class P>
DEVICE void multiply(const void* left, const void* right, void* result, const void* bias,
                     const void* residual) {
  using Sum = typename P::Sum;
  constexpr int tile_k = P::k > 128 ? 256 : P::k > 32 ? 128 : 32;
  using Rows = Panel<Sum, typename P::Left, side, P::m, P::k, tile_k>;
  using Columns = Panel<Sum, typename P::Right, side, P::n, P::k, tile_k>;
  constexpr u32 tiles_m = (P::m + side - 1) / side, tiles_n = (P::n + side - 1) / side;
  // Sixteen threads cover the tile with 4 x 4 elements each, and each such slice takes every sixteenth term.
  constexpr int owned = 4, slices = threads / side, warps = threads / 32;

  __shared__ typename Rows::Shared shared_rows;
  __shared__ typename Columns::Shared shared_columns;
  __shared__ Sum of_warps[warps][threads];
  const int slice = threadIdx.x / side, own_row = threadIdx.x % owned,
            own_column = threadIdx.x / owned % owned;

  const u64 batch = blockIdx.x / (tiles_m * tiles_n);
  Rows rows{static_cast<const typename Rows::Element*>(left) + P::Left::start(batch),
            i64(blockIdx.x % tiles_m) * side};
  Columns columns{static_cast<const typename Columns::Element*>(right) + P::Right::start(batch),
                  i64(blockIdx.x / tiles_m % tiles_n) * side};
  Sum sums[owned][owned] = {};

  rows.fetch(0);
  columns.fetch(0);
  for (i64 first_k = 0; first_k < P::k; first_k += tile_k) {
    if (first_k > 0) __syncthreads();
    rows.publish(shared_rows);
    columns.publish(shared_columns);
    __syncthreads();
    if (first_k + tile_k < P::k) {
      rows.fetch(first_k + tile_k);
      columns.fetch(first_k + tile_k);
    }
    UNROLL for (int step = 0; step < tile_k; step += slices) {
      if (first_k + step >= P::k) break;
      const Sum* a = shared_rows.at[step + slice] + own_row;
      const Sum* b = shared_columns.at[step + slice] + own_column;
      UNROLL for (int j = 0; j < owned; ++j) {
        UNROLL for (int i = 0; i < owned; ++i) sums[j][i] += a[i * owned] * b[j * owned];
      }
    }
  }

  UNROLL for (int j = 0; j < owned; ++j) {
    UNROLL for (int i = 0; i < owned; ++i) {
      const Sum of_warp = sums[j][i] + shuffle_xor(sums[j][i], side);
      if (slice % 2 == 0)
        of_warps[slice / 2][(j * owned + own_column) * side + i * owned + own_row] = of_warp;
    }
  }
  __syncthreads();
  Sum sum = 0;
  UNROLL for (int warp = 0; warp < warps; ++warp) sum += of_warps[warp][threadIdx.x];
  const i64 row = rows.first_line + threadIdx.x % side, column = columns.first_line + threadIdx.x / side;
  if (row < P::m && column < P::n) finish<P>(sum, result, bias, residual, batch, row, column);
}
