// How the attention kernels share out the scores. A block owns some rows of one head (queries, or keys) and
// visits the rows of the other kind, so that scores exist only in registers. No two blocks add to the same
// result, which therefore repeats bit for bit.
//
// The host defines:
//   T, f32_product     the element type, and how to multiply it if that is f32
//   Index              a signed type that holds the lengths and the number of heads, with room to spare
//   causal, has_mask
//   is_cached          whether `position` says how many of the keys there are
//   key_size, value_size
//   owned, step        the rows that a block owns, and those that it visits at a time
//   width, slices      a result is cut into so many slices of so many columns, each with a block of its own
//   is_split           whether several blocks share the keys of the same queries
//   lanes              how many elements of any row can be read at once
//   resident           the blocks that should fit on a multiprocessor
#pragma once

#include "attention/matrix.cuh"
#include "jit/kernels/warp_product.cuh"

using snug::attend::Arguments;
using W = Wide<T>;
using Scores = Fragment<T, step>;
using Result = Fragment<T, width>;

constexpr int threads = owned / warp_rows * 32;

DEVICE Index tiles_of(Index rows) { return (rows + owned - 1) / owned; }

// The place of this block's work in a list of each head's tiles in turn, longest first. Under a causal mask
// the last head's longest would start too late, so a few heads go side by side: enough to fill the card
// twice, and few enough to stay in L2.
DEVICE u32 scheduled(u32 block, u32 blocks, Index rows) {
  if (!causal) return block;
  const u32 of_head = tiles_of(rows) * slices, side_by_side = 512 / of_head + 1;
  const u32 from_end = blocks - 1 - block, within = from_end % (side_by_side * of_head),
            start = from_end - within;
  const u32 heads = min(side_by_side, (blocks - start) / of_head);
  return blocks - 1 - (start + within % heads * of_head + within / heads);
}

// A block's share of the work.
struct Share {
  i64 batch, head;
  Index first;
  int slice, split = 0;

  // Under a causal mask late queries and early keys have the most work, and should start first.
  template <class Block>
  DEVICE Share(Block block, i64 heads, Index rows, bool last_rows_first) {
    const Block tiles = tiles_of(rows);
    const Index tile = block / slices % tiles;
    const Block matrix = block / slices / tiles;
    batch = matrix / Block(heads);
    head = matrix % Block(heads);
    first = (last_rows_first ? tiles - 1 - tile : tile) * owned;
    slice = block % slices;
  }
};

DEVICE i64 key_head_of(const Arguments& a, i64 head) { return Index(head) / Index(a.group); }

// That of a forward kernel's block. It also cuts the keys of a cache short after the last query.
DEVICE Share forward_share(Arguments& a) {
  const u32 splits = is_split ? a.splits : 1;
  Share share(scheduled(blockIdx.x / splits, gridDim.x / splits, a.queries), a.heads, a.queries, true);
  share.split = blockIdx.x % splits;
  if constexpr (is_cached) {
    const i64 position = Matrix<i64>(a.position, share.batch, 0)(0);
    const i64 tokens = causal ? a.queries : 1;
    a.keys = position >= 0 && position <= a.keys - tokens ? position + tokens : 0;
  }
  return share;
}

// The last key that the causal mask lets a query see.
DEVICE Index last_key(const Arguments& a, Index query) { return query + Index(a.keys - a.queries); }

// One step of a block through the other side's rows.
struct Visit {
  bool exists;
  // Unless it is, the mask neither hides nor changes any of its scores.
  bool is_masked;
  // Of the queries.
  i64 head;
  Index first;
};

// The steps in which some query sees some key, or with `SkipsNone` all of them. Owners of keys go through
// each head of queries that shares those. A warp looks up 32 steps at once.
template <bool OwnsQueries, bool SkipsNone = false>
class Visits {
 public:
  DEVICE Visits(const Arguments& a, const Share& share)
      : a_(a),
        share_(share),
        head_(OwnsQueries ? share.head : share.head * a.group),
        end_(OwnsQueries ? a.keys : a.queries) {
    if constexpr (causal && OwnsQueries && !SkipsNone) end_ = min(end_, last_key(a, share.first + owned));
    if constexpr (causal && !OwnsQueries) begin_ = max(share.first - last_key(a, 0), Index(0)) / step * step;
    if constexpr (is_split) {
      const Index length = ((max(end_, Index(1)) - 1) / step / Index(a.splits) + 1) * step;
      begin_ = share.split * length;
      end_ = min(end_, begin_ + length);
    }
    first_ = begin_ - 32 * step;
  }

  DEVICE Visit next() {
    while (visible_ == 0) {
      first_ += 32 * step;
      if (first_ >= end_) {
        if (OwnsQueries || ++head_ >= (share_.head + 1) * a_.group) return {};
        first_ = begin_;
      }
      const Index first = first_ + lane_id() * step;
      const u8 flags = first < end_ ? flags_at(first) : 0;
      visible_ = __ballot_sync(~0u, flags & snug::attend::shows_some);
      if constexpr (has_mask) masked_ = __ballot_sync(~0u, flags & snug::attend::changes_some);
    }
    const int lowest = __ffs(visible_) - 1;
    visible_ &= visible_ - 1;
    return {true, (masked_ >> lowest & 1) != 0, OwnsQueries ? share_.head : head_, first_ + lowest * step};
  }

 private:
  DEVICE u8 flags_at(Index first) const {
    using snug::attend::map_cell;
    if (!has_mask || SkipsNone) return snug::attend::shows_some | snug::attend::changes_some;
    const Matrix<u8> map(a_.block_map, share_.batch, head_);
    u8 flags = 0;
    UNROLL for (int down = 0; down < (OwnsQueries ? owned : step); down += map_cell) {
      UNROLL for (int across = 0; across < (OwnsQueries ? step : owned); across += map_cell) {
        const Index query = (OwnsQueries ? share_.first : first) + down;
        const Index key = (OwnsQueries ? first : share_.first) + across;
        if (query < Index(a_.queries) && key < Index(a_.keys)) flags |= map(query / map_cell, key / map_cell);
      }
    }
    return flags;
  }

  const Arguments& a_;
  const Share& share_;
  i64 head_;
  Index begin_ = 0, end_, first_;
  u32 visible_ = 0, masked_ = 0;
};

// Writes each of the thread's two rows times its factor.
template <int Columns>
DEVICE void write(const Matrix<T>& matrix, const Share& share, Index rows, const Result& result,
                  Vec<W, 2> factor) {
  UNROLL for (int half = 0; half < 2; ++half) {
    const Index row = share.first + result.row(half);
    const auto value = [&](int block, int i) { return result.at[block][half][i] * factor[half]; };
    const auto put = [&](int column, const auto& values) {
      column += share.slice * width;
      if (row < rows && column < Columns)
        store(&matrix(row, 0) + column * (lanes > 1 ? 1 : matrix.column_stride), values);
    };
    UNROLL for (int block = 0; block < result.blocks; block += 2) {
      if constexpr (is_half<T> && lanes > 1) {
        // Neighbours trade pairs, so that each store of a quad fills a 32-byte sector.
        const u32 left = pack_halves<T>(value(block, 0), value(block, 1));
        const u32 right = pack_halves<T>(value(block + 1, 0), value(block + 1, 1));
        const int odd = lane_id() % 2;
        const u32 traded = shuffle_xor(odd ? left : right, 1);
        put(result.column(block, 0) + 6 * odd,
            bit_cast<Vec<T, 4>>(Vec<u32, 2>{odd ? traded : left, odd ? right : traded}));
      } else {
        UNROLL for (int b = block; b < block + 2; ++b) {
          const Vec<T, 2> pair = {cast<T>(value(b, 0)), cast<T>(value(b, 1))};
          if constexpr (lanes > 1) put(result.column(b, 0), pair);
          UNROLL for (int i = 0; lanes == 1 && i < 2; ++i) put(result.column(b, i), splat<1>(pair[i]));
        }
      }
    }
  }
}
