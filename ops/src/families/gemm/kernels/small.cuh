// A product that takes a few microseconds is bound by latency: too few tiles to fill the GPU, each with a
// long chain of loads. Here a block has a tile of only 16 x 16, loads hundreds of terms at once, and its
// threads share those terms, so that the sum is split with no second kernel.
#pragma once

#include "gemm/kernels/panel.cuh"

template <class P>
DEVICE void multiply(const ByRole<void*>& operands) {
  constexpr Axes axes = P::axes();
  constexpr i64 m = axes.m().size, n = axes.n().size, terms = axes.k().size;
  using Sum = typename P::Sum;
  constexpr int tile_k = terms > 128 ? 256 : terms > 32 ? 128 : 32;
  using Rows = Panel<Sum, typename P::Left, side, P::rows_are_nearer, tile_k>;
  using Columns = Panel<Sum, typename P::Right, side, P::columns_are_nearer, tile_k>;
  constexpr u32 tiles_m = (m + side - 1) / side, tiles_n = (n + side - 1) / side;
  // Sixteen threads cover the tile with 4 x 4 elements each, and each such slice takes every sixteenth term.
  constexpr int owned = 4, slices = threads / side, warps = threads / 32;

  __shared__ typename Rows::Shared shared_rows;
  __shared__ typename Columns::Shared shared_columns;
  __shared__ Sum of_warps[warps][threads];
  const int slice = threadIdx.x / side, own_row = threadIdx.x % owned,
            own_column = threadIdx.x / owned % owned;

  const ByRole<i64> starts = axes.starts(blockIdx.x / (tiles_m * tiles_n));
  const i64 first_row = blockIdx.x % tiles_m * side, first_column = blockIdx.x / tiles_m % tiles_n * side;
  Rows rows(operands[left], starts[left], left, axes.m(), axes.k(), first_row);
  Columns columns(operands[right], starts[right], right, axes.n(), axes.k(), first_column);
  Sum sums[owned][owned] = {};

  rows.fetch(0);
  columns.fetch(0);
  for (i64 first_k = 0; first_k < terms; first_k += tile_k) {
    if (first_k > 0) __syncthreads();
    rows.publish(shared_rows);
    columns.publish(shared_columns);
    __syncthreads();
    if (first_k + tile_k < terms) {
      rows.fetch(first_k + tile_k);
      columns.fetch(first_k + tile_k);
    }
    UNROLL for (int step = 0; step < tile_k; step += slices) {
      // Without the branch, the steps' reads of shared memory overlap.
      if (terms % tile_k != 0 && first_k + step >= terms) break;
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
  const i64 row = first_row + threadIdx.x % side, column = first_column + threadIdx.x / side;
  if (row < m && column < n) finish<P>(sum, operands, {axes, starts, row, column});
}
