#pragma once

#include <algorithm>
#include <bit>

#include "ir/ir.h"

namespace snug::detail {

/// The positions of the first and the last node that touch a storage.
struct Lifetime {
  size_t first;
  size_t last;

  friend bool operator==(const Lifetime&, const Lifetime&) = default;
};

/// The most bytes that are alive at any of a step's positions, kept up to date in logarithmic time. They are
/// doubles, which are exact for any real memory and do not overflow for a step that must still be fused.
class LiveBytes {
 public:
  explicit LiveBytes(size_t positions) : tree_(2 * std::bit_ceil(positions + 1)) {}

  double peak() const { return tree_[1].peak; }

  /// Negative bytes take back what was added.
  void add(Lifetime life, int64_t bytes) {
    if (bytes == 0) return;
    add_from(life.first, static_cast<double>(bytes));
    add_from(life.last + 1, -static_cast<double>(bytes));
  }

 private:
  /// How far the bytes rise over a span of positions, in all and at most.
  struct Span {
    double total = 0;
    double peak = 0;
  };

  void add_from(size_t position, double bytes) {
    size_t span = tree_.size() / 2 + position;
    tree_[span].peak = tree_[span].total += bytes;
    while ((span /= 2) > 0) {
      const Span &left = tree_[2 * span], &right = tree_[2 * span + 1];
      tree_[span] = {left.total + right.total, std::max(left.peak, left.total + right.peak)};
    }
  }

  /// A segment tree whose leaves are the positions.
  std::vector<Span> tree_;
};

/// What a temporary takes in the arena.
inline int64_t arena_bytes(const Storage& storage) { return round_up(storage.bytes(), allocation_alignment); }

}  // namespace snug::detail
