// How the wgmma kernels get rows into shared memory: aligned, and while they work on the rows before.
#pragma once

#include "attention/kernels/tiles.cuh"
#include "jit/kernels/warpgroup_product.cuh"

// The terms of a product over a head, which tensor cores take 16 at a time.
constexpr int depth_of(int size) { return (size + 15) / 16 * 16; }

// Starts to copy the rows from `first` on, and the columns from `first_column` on.
template <int Size, int Rows, int Columns>
DEVICE void start_fill(Panels<T, Rows, Columns> panels, const Matrix<T>& matrix, Index first, Index rows,
                       int first_column = 0) {
  panels.template start_fill<threads>(&matrix(first) + first_column, matrix.row_stride, rows - first,
                                      Size - first_column);
}
