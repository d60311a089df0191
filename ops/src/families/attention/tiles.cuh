// What the tiled attention kernels share. A block owns some rows of one head (queries, or keys) and walks
// through the rows of the other kind, so that scores exist only in registers. No two blocks add to the same
// result, which therefore repeats bit for bit.
//
// The host defines:
//   T, Mask            element types; Mask is void if there is none
//   causal
//   is_cached          whether `position` says how many of the keys there are
//   key_size, value_size
//   owned, step        the rows that a block owns, and those that it visits at a time
//   width              the columns of a tile. A wider head is cut into slices, each with a block of its own
//   lanes              how many elements of any row can be read at once
#pragma once

#include "attention/matrix.cuh"
#include "jit/kernels/softmax_math.cuh"
#include "jit/kernels/warp_product.cuh"

using snug::attend::Arguments;
using W = Wide<T>;
using OwnedTile = Tile<T, owned, width>;
using StepTile = Tile<T, step, width>;
using Scores = Fragment<T, step>;
using Result = Fragment<T, width>;

constexpr int threads = owned / warp_rows * 32;
constexpr int slices = ((key_size > value_size ? key_size : value_size) + width - 1) / width;

DEVICE i64 tiles_of(i64 rows) { return (rows + owned - 1) / owned; }

// A block's share of the work.
struct Share {
  i64 batch, head, first;
  int slice;

  // Under a causal mask late queries and early keys have the most work, and should start first.
  DEVICE Share(i64 block, i64 heads, i64 rows, bool last_rows_first) {
    const i64 tiles = tiles_of(rows);
    const i64 tile = block / slices % tiles;
    const i64 matrix = block / slices / tiles;
    batch = matrix / heads;
    head = matrix % heads;
    first = (last_rows_first ? tiles - 1 - tile : tile) * owned;
    slice = block % slices;
  }

  // Scores sum over all slices. This order ends on the block's own, which the next product needs.
  DEVICE int slice_at(int turn) const { return (slice + 1 + turn) % slices; }
};

// Fills the tile from row `first` on, with zeros beyond the matrix.
template <int Columns, int Rows>
DEVICE void stage(Tile<T, Rows, width>& tile, const Matrix<T>& matrix, i64 first, i64 rows, int slice) {
  constexpr int per_row = width / lanes;
  _Pragma("unroll 8") for (int start = 0; start < Rows * per_row; start += threads) {
    const int row = (start + threadIdx.x) / per_row;
    const int column = (start + threadIdx.x) % per_row * lanes;
    if (Rows * per_row % threads != 0 && row >= Rows) break;
    const bool inside = first + row < rows && slice * width + column < Columns;
    store(&tile.at[row][column],
          inside ? load<lanes>(&matrix(first + row, slice * width + column)) : Vec<T, lanes>{});
  }
}

// Writes each of the thread's two rows times its factor.
template <int Columns>
DEVICE void write(const Matrix<T>& matrix, const Share& share, i64 rows, const Result& result,
                  Vec<W, 2> factor) {
  result.for_each([&](int block, int half, int i) {
    const i64 row = share.first + result.row(half);
    const int column = share.slice * width + result.column(block, i);
    if (row < rows && column < Columns)
      matrix(row, column) = cast<T>(result.at[block][half][i] * factor[half]);
  });
}

// The last key that the causal mask lets a query see.
DEVICE i64 last_key(const Arguments& a, i64 query) { return query + a.keys - a.queries; }

// The end of the keys that the queries owned from `first` on may see.
DEVICE i64 end_of_keys(const Arguments& a, i64 first) {
  const i64 end = last_key(a, first + owned);
  return causal && end < a.keys ? end : a.keys;
}

// The compiler may not contract it with an addition, so every kernel gets the same bits for a score.
DEVICE f32 rounded_product(f32 a, f32 b) { return __fmul_rn(a, b); }
DEVICE f64 rounded_product(f64 a, f64 b) { return __dmul_rn(a, b); }

// Turns products into scores: scaled, and minus infinity where the query may not see the key.
template <bool RowsAreQueries, class MaskElement = Mask>
DEVICE void scale_and_mask(Scores& scores, const Arguments& a, i64 batch, i64 head, i64 first_query,
                           i64 first_key) {
  const W scale = a.scale;
  scores.for_each([&](int block, int half, int i) {
    scores.at[block][half][i] = rounded_product(scores.at[block][half][i], scale);
  });

  const i64 query_end = first_query + (RowsAreQueries ? owned : step);
  const i64 key_end = first_key + (RowsAreQueries ? step : owned);
  const bool all_visible = same_type<Mask, void> && query_end <= a.queries && key_end <= a.keys &&
                           (!causal || key_end - 1 <= last_key(a, first_query));
  if (all_visible) return;

  scores.for_each([&](int block, int half, int i) {
    const i64 query = first_query + (RowsAreQueries ? scores.row(half) : scores.column(block, i));
    const i64 key = first_key + (RowsAreQueries ? scores.column(block, i) : scores.row(half));
    W& score = scores.at[block][half][i];
    if (query >= a.queries || key >= a.keys || (causal && key > last_key(a, query))) {
      score = minus_infinity();
    } else if constexpr (same_type<MaskElement, boolean>) {
      if (!Matrix<MaskElement>(a.mask, batch, head)(query, key)) score = minus_infinity();
    } else if constexpr (!same_type<MaskElement, void>) {
      score += cast<W>(Matrix<MaskElement>(a.mask, batch, head)(query, key));
    }
  });
}
