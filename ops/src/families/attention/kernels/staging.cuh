// How the general kernels get rows into shared memory: from any strides, a slice of the columns at a time.
#pragma once

#include "attention/kernels/tiles.cuh"
#include "jit/kernels/async_copy.cuh"

using OwnedTile = Tile<T, owned, width>;
using StepTile = Tile<T, step, width>;

// Scores sum over all slices. This order ends on the block's own, which the next product needs.
DEVICE int slice_at(const Share& share, int turn) { return (share.slice + 1 + turn) % slices; }

// Starts to fill the tile from row `first` on, with zeros beyond the matrix. `await_copies` ends that.
template <int Columns, int Rows>
DEVICE void stage(Tile<T, Rows, width>& tile, const Matrix<T>& matrix, Index first, Index rows, int slice) {
  // A thread keeps to its columns, so that it only steps down.
  constexpr int per_row = width / lanes, across = per_row % 16 == 0  ? 16
                                                  : per_row % 8 == 0 ? 8
                                                  : per_row % 4 == 0 ? 4
                                                                     : 2;
  constexpr int down = threads / across;
  const int filled = min(rows - first, Index(Rows)), top = threadIdx.x / across,
            left = threadIdx.x % across * lanes;
  const i64 stride = lanes > 1 ? 1 : matrix.column_stride;
  const T* from = &matrix(first + top) + (slice * width + left) * stride;
  UNROLL for (int row = 0; row < Rows; row += down, from += down * matrix.row_stride) {
    if (Rows % down != 0 && top + row >= Rows) break;
    UNROLL for (int column = 0; column < width; column += across * lanes) {
      T* const to = &tile.at[top + row][left + column];
      const bool is_inside = top + row < filled && slice * width + left + column < Columns;
      if constexpr (lanes > 1) {
        start_copy(shared_start() + (to - dynamic_shared<T>()) * sizeof(T), from + column, is_inside);
      } else {
        store(to, load_if<1>(is_inside, from + column * stride));
      }
    }
  }
}
