#include "planner/placement.h"

#include <snug/bytes.h>

#include <algorithm>
#include <map>
#include <numeric>

namespace snug::detail {
namespace {

struct Placed {
  Block block;
  int64_t offset;
};

int64_t peak_of_live_bytes(const std::vector<Block>& blocks) {
  std::map<int64_t, int64_t> change_at;
  for (const Block& block : blocks) {
    change_at[block.first] = checked_add(change_at[block.first], block.bytes);
    change_at[block.last + 1] = checked_add(change_at[block.last + 1], -block.bytes);
  }
  int64_t live = 0;
  int64_t peak = 0;
  for (const auto& [time, change] : change_at) peak = std::max(peak, live = checked_add(live, change));
  return peak;
}

/// `placed` is in the order of its offsets.
int64_t tightest_gap(const Block& block, const std::vector<Placed>& placed) {
  int64_t free_from = 0;
  int64_t best = -1;
  int64_t best_size = unlimited;
  for (const Placed& other : placed) {
    if (other.block.last < block.first || other.block.first > block.last) continue;
    const int64_t size = other.offset - free_from;
    if (size >= block.bytes && size < best_size) std::tie(best, best_size) = std::pair(free_from, size);
    free_from = std::max(free_from, other.offset + other.block.bytes);
  }
  return best >= 0 ? best : free_from;
}

}  // namespace

Placement place(const std::vector<Block>& blocks) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  // Among equals the longest-lived goes first, as it is the hardest to fit.
  const auto difficulty = [&](size_t i) {
    return std::pair(blocks[i].bytes, blocks[i].last - blocks[i].first);
  };
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return difficulty(a) > difficulty(b); });

  Placement result{.offsets = std::vector<int64_t>(blocks.size()), .lower_bound = peak_of_live_bytes(blocks)};
  std::vector<Placed> placed;
  for (const size_t i : order) {
    const int64_t offset = tightest_gap(blocks[i], placed);
    const auto is_before = [](int64_t value, const Placed& other) { return value < other.offset; };
    placed.insert(std::upper_bound(placed.begin(), placed.end(), offset, is_before), {blocks[i], offset});
    result.offsets[i] = offset;
    result.size = std::max(result.size, checked_add(offset, blocks[i].bytes));
  }
  return result;
}

}  // namespace snug::detail
