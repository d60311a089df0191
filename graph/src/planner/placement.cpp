#include "planner/placement.h"

#include <snug/bytes.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <random>
#include <tuple>

namespace snug::detail {
namespace {

// A placement within this share of the lower bound is not worth another try.
constexpr double tolerated_gaps = 0.005;
// Six rounds of the three orders. Each try costs as much as the first, and later ones seldom gain.
constexpr size_t most_tries = 18;
// Among few blocks, one that lies badly is a large share of the arena, and tries are cheap. So gaps over this
// share get further tries, in shuffled orders, until this many blocks have been placed in all.
constexpr double wide_gaps = 0.04;
constexpr size_t most_placed_blocks = 10'000;
// The factor by which a block that ended too high gains priority: enough to pass those of twice its size.
constexpr double promotion = 2.5;
// Small blocks can leave thousands of gaps that are too narrow. A search that has passed this many ranges
// goes on from the block before, which is of a similar size and life and found no room lower down.
constexpr int64_t long_search = 128;

struct GapSearch {
  int64_t bytes;
  /// Where the block before it went.
  int64_t previous;
  int64_t offset = 0;
  int64_t ranges_passed = 0;
};

/// Addresses, as sorted ranges that do not touch. Blocks lie close together, so there are few.
class Ranges {
 public:
  void add(int64_t begin, int64_t end) {
    const auto first = std::ranges::lower_bound(ranges_, begin, {}, &Range::end);
    const auto past = std::ranges::upper_bound(ranges_, end, {}, &Range::begin);
    if (first == past) {
      ranges_.insert(first, {begin, end});
      return;
    }
    *first = {std::min(begin, first->begin), std::max(end, std::prev(past)->end)};
    ranges_.erase(first + 1, past);
  }

  /// Moves the search up until its bytes are free here, or until it jumps.
  void advance(GapSearch& search) const {
    auto range = std::ranges::upper_bound(ranges_, search.offset, {}, &Range::end);
    for (; range != ranges_.end() && range->begin - search.offset < search.bytes; ++range) {
      search.offset = range->end;
      if (++search.ranges_passed != long_search) continue;
      search.offset = std::max(search.offset, search.previous);
      return;
    }
  }

 private:
  struct Range {
    int64_t begin;
    int64_t end;
  };
  std::vector<Range> ranges_;
};

/// The addresses in use over time, as a segment tree whose leaves are the kernels.
class Occupancy {
 public:
  explicit Occupancy(size_t kernels) : leaves_(std::bit_ceil(kernels)), spans_(2 * leaves_) {}

  /// Takes the lowest address that is free for all of the block's life.
  int64_t take(const Block& block) {
    inside_.clear();
    partly_.clear();
    find_spans(block, 1, 0, static_cast<int64_t>(leaves_));
    GapSearch search{block.bytes, previous_};
    for (int64_t tried = -1; tried != search.offset;) {
      tried = search.offset;
      for (const Span* span : inside_) span->sometimes.advance(search);
      for (const Span* span : partly_) span->always.advance(search);
    }
    const int64_t offset = previous_ = search.offset;
    const int64_t end = checked_add(offset, block.bytes);
    for (Span* span : inside_) span->always.add(offset, end);
    for (const auto* spans : {&inside_, &partly_}) {
      for (Span* span : *spans) span->sometimes.add(offset, end);
    }
    return offset;
  }

 private:
  /// Blocks that cover a span's parent are in the parent alone.
  struct Span {
    Ranges always;
    Ranges sometimes;
  };

  void find_spans(const Block& block, size_t span, int64_t begin, int64_t end) {
    if (block.last < begin || block.first >= end) return;
    const bool is_inside = block.first <= begin && block.last >= end - 1;
    (is_inside ? inside_ : partly_).push_back(&spans_[span]);
    if (is_inside) return;
    find_spans(block, 2 * span, begin, (begin + end) / 2);
    find_spans(block, 2 * span + 1, (begin + end) / 2, end);
  }

  size_t leaves_;
  int64_t previous_ = 0;
  std::vector<Span> spans_;
  std::vector<Span*> inside_;
  std::vector<Span*> partly_;
};

class Placer {
 public:
  explicit Placer(const std::vector<Block>& blocks) : blocks_(blocks) {
    for (const Block& block : blocks) kernels_ = std::max<size_t>(kernels_, block.last + 1);
    const std::vector<int64_t> needed = bytes_in_use(blocks, kernels_);
    best_.fullest = std::ranges::max_element(needed) - needed.begin();
    best_.lower_bound = needed[best_.fullest];
    best_.size = unlimited;
  }

  const Placement& best() const { return best_; }
  bool has_gaps_over(double share) const {
    return static_cast<double>(best_.size - best_.lower_bound) >
           static_cast<double>(best_.lower_bound) * share;
  }

  /// Places the blocks of higher priority first. Those that end above the bound get more for the next try.
  void try_order(std::vector<double>& priority) {
    std::vector<size_t> order(blocks_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t i) {
      return std::tuple(priority[i], blocks_[i].last - blocks_[i].first, blocks_[i].bytes);
    });
    Occupancy occupancy(kernels_ + 1);
    std::vector<int64_t> offsets(blocks_.size(), 0);
    int64_t size = 0;
    for (const size_t i : order) {
      if (blocks_[i].bytes > 0) offsets[i] = occupancy.take(blocks_[i]);
      size = std::max(size, offsets[i] + blocks_[i].bytes);
      if (offsets[i] + blocks_[i].bytes > best_.lower_bound) priority[i] *= promotion;
    }
    if (size < best_.size) std::tie(best_.offsets, best_.size) = std::pair(std::move(offsets), size);
  }

 private:
  const std::vector<Block>& blocks_;
  size_t kernels_ = 0;
  Placement best_;
};

}  // namespace

std::vector<int64_t> bytes_in_use(const std::vector<Block>& blocks, size_t kernels) {
  std::vector<int64_t> bytes(kernels + 1, 0);
  for (const auto& [size, first, last] : blocks) {
    bytes.at(first) = checked_add(bytes.at(first), size);
    bytes.at(last + 1) = checked_add(bytes.at(last + 1), -size);
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin(), checked_add);
  return bytes;
}

Placement place(const std::vector<Block>& blocks) {
  // The largest first suits most steps, and the longest-lived first the stack that training builds.
  std::vector<std::vector<double>> priorities(3);
  for (const Block& block : blocks) {
    const auto bytes = static_cast<double>(block.bytes);
    const auto life = static_cast<double>(block.last - block.first + 1);
    priorities[0].push_back(bytes);
    priorities[1].push_back(life);
    priorities[2].push_back(bytes * life);
  }
  Placer placer(blocks);
  const auto is_worth = [&](size_t tries) {
    if (tries < most_tries) return placer.has_gaps_over(tolerated_gaps);
    return tries * blocks.size() < most_placed_blocks && placer.has_gaps_over(wide_gaps);
  };
  std::minstd_rand random(1);  // The same everywhere, so that a plan does not depend on where it is made.
  for (size_t i = 0; is_worth(i); ++i) {
    std::vector<double>& priority = priorities[i % priorities.size()];
    if (i >= most_tries && i % most_tries < priorities.size()) {
      for (size_t block = 0; block < blocks.size(); ++block)
        priority[block] = static_cast<double>(blocks[block].bytes) * static_cast<double>(random());
    }
    placer.try_order(priority);
  }
  return placer.best();
}

}  // namespace snug::detail
