#include <algorithm>
#include <map>
#include <set>

#include "passes/passes.h"
#include "planner/draft.h"
#include "planner/rematerialisation.h"

namespace snug::detail {
namespace {

// A value under this share of the peak is not worth the launch that would compute it again.
constexpr double least_share = 1.0 / 8192;
// The peak does not fall steadily with the number of evictions, so this many numbers are tried before
// bisecting.
constexpr size_t samples = 16;
// Starting again from the input at each marker takes work with the square of their number. It stops at so
// many times the nodes.
constexpr size_t most_growth = 8;

/// The order of the nodes once some values are evicted, with the repeated ones in it. It is all numbers, so
/// that many can be tried. Values past those of the Usage are the repeats' results.
class Repeats {
 public:
  Repeats(const Usage& usage, size_t cut, std::span<const Eviction> evictions)
      : usage_(usage), bytes_(usage.bytes()), is_evicted_(bytes_.size()), now_(bytes_.size()) {
    for (size_t value = 0; value < now_.size(); ++value) now_[value] = value;
    for (const Eviction& eviction : evictions) {
      for (const size_t value : eviction.remade) is_evicted_[value] = true;
    }
    steps_.assign(usage.steps().begin(), usage.steps().begin() + static_cast<ptrdiff_t>(cut));
    for (size_t position = 0; position < cut; ++position) origins_.push_back(position);
    for (size_t position = cut; position < usage.steps().size(); ++position) {
      for (const size_t writer : writers_to_repeat(position)) append(writer, /*is_repeat=*/true);
      append(position, /*is_repeat=*/false);
    }
    forget_unread(cut, evictions);
  }

  int64_t peak() const { return most_live_bytes(steps_, bytes_); }

  /// The sum of what is over the target, at the nodes that count.
  int64_t excess(int64_t target, const std::function<bool(size_t)>& counts) const {
    const std::vector<int64_t> live = live_bytes(steps_, bytes_);
    int64_t sum = 0;
    for (size_t i = 0; i < live.size(); ++i)
      sum = checked_add(sum, counts(origins_[i]) ? std::max<int64_t>(live[i] - target, 0) : 0);
    return sum;
  }

  void apply(Draft& draft, size_t cut) const {
    std::vector<std::shared_ptr<Storage>> storages(bytes_.size());
    std::vector<Node> nodes;
    for (size_t i = 0; i < steps_.size(); ++i) {
      Node node = draft.ir.nodes[origins_[i]];
      if (i < cut) {
        nodes.push_back(std::move(node));
        continue;
      }
      if (origins_[i] < cut && (i == cut || origins_[i - 1] >= cut)) nodes.push_back(fusion_barrier());
      const auto rename = [&](std::vector<Tensor>& tensors, std::vector<size_t> Usage::Step::*list) {
        const std::vector<size_t>& before = usage_.steps()[origins_[i]].*list;
        for (Tensor& t : tensors) {
          if (!t.storage()->is_addressed()) continue;
          const size_t value =
              (steps_[i].*list)[std::ranges::find(before, usage_.value_of(t)) - before.begin()];
          if (value < usage_.values().size()) continue;
          if (!storages[value])
            storages[value] = draft.appearances->derive(t.storage(), t.storage()->bytes());
          t = with_storage(t, storages[value]);
        }
      };
      rename(node.inputs, &Usage::Step::reads);
      rename(node.outputs, &Usage::Step::writes);
      nodes.push_back(std::move(node));
    }
    draft.ir.nodes = std::move(nodes);
    if (leaves_dead_nodes_) draft.ir = run_pass(remove_dead_code, std::move(draft.ir));
  }

 private:
  size_t add_value(size_t like) {
    bytes_.push_back(bytes_[like]);
    return bytes_.size() - 1;
  }

  /// Gives new numbers to the evicted values that the node needs, and returns what makes them, in order.
  std::set<size_t> writers_to_repeat(size_t position) {
    std::set<size_t> writers;
    for (std::vector<size_t> open = {position}; !open.empty();) {
      const Usage::Step& step = usage_.steps()[open.back()];
      open.pop_back();
      for (const auto* values : {&step.reads, &step.writes}) {
        for (const size_t value : *values) {
          if (!is_evicted_[value] || now_[value] != value) continue;
          now_[value] = add_value(value);
          for (const size_t writer : usage_.values()[value].writers) {
            if (writers.insert(writer).second) open.push_back(writer);
          }
        }
      }
    }
    return writers;
  }

  void append(size_t position, bool is_repeat) {
    Usage::Step& step = steps_.emplace_back(usage_.steps()[position]);
    origins_.push_back(position);
    for (size_t& value : step.reads) value = now_[value];
    for (size_t& value : step.writes)
      value = is_repeat && !is_evicted_[value] ? add_value(value) : now_[value];
  }

  /// A value that only the repeats needed is no longer made the first time.
  void forget_unread(size_t cut, std::span<const Eviction> evictions) {
    for (const Eviction& eviction : evictions) {
      if (!is_unread_before(usage_, eviction.value, cut)) continue;
      bytes_[eviction.value] = 0;
      leaves_dead_nodes_ = true;
    }
  }

  const Usage& usage_;
  std::vector<Usage::Step> steps_;
  /// For each step, its node.
  std::vector<size_t> origins_;
  std::vector<int64_t> bytes_;
  std::vector<bool> is_evicted_;
  std::vector<size_t> now_;
  bool leaves_dead_nodes_ = false;
};

/// The fewest evictions from the front that meet the target, or else that come nearest. More is not always
/// less: in the end everything is made again at once.
size_t count_needed(size_t evictions, const std::function<int64_t(size_t count)>& bytes_with, int64_t bytes,
                    int64_t target) {
  const size_t stride = (evictions + samples - 1) / samples;
  size_t best = 0;
  for (size_t count = 0; count < evictions && bytes > target;) {
    count = std::min(count + stride, evictions);
    if (const int64_t reached = bytes_with(count); reached < bytes)
      std::tie(best, bytes) = std::pair(count, reached);
  }
  target = std::max(target, bytes);
  for (size_t too_few = best - std::min(best, stride); too_few + 1 < best;) {
    const size_t middle = (too_few + best) / 2;
    (bytes_with(middle) <= target ? best : too_few) = middle;
  }
  return best;
}

void apply(Draft& draft, const Usage& usage, size_t cut, std::span<const Eviction> evictions) {
  std::map<std::string, std::pair<int64_t, int64_t>> kinds;
  for (const Eviction& eviction : evictions) {
    auto& [bytes, count] = kinds[describe(draft, usage, eviction.value)];
    bytes += usage.bytes()[eviction.value];
    ++count;
  }
  std::vector<std::pair<std::string, std::pair<int64_t, int64_t>>> sorted(kinds.begin(), kinds.end());
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& kind) { return kind.second; });
  for (const auto& [what, totals] : sorted) {
    const std::string times = totals.second > 1 ? fmt::format(" in {} places", totals.second) : "";
    draft.measures.push_back(
        {Measure::Kind::recompute, fmt::format("Computes {} again{}, in place of keeping {}.", what, times,
                                               format_bytes(totals.first))});
  }
  Repeats(usage, cut, evictions).apply(draft, cut);
}

}  // namespace

bool recompute(Draft& draft, int64_t target) {
  const Usage usage(draft.ir, draft.limits);
  std::vector<int64_t> excess = live_bytes(usage.steps(), usage.bytes());
  if (excess.empty()) return false;
  const size_t cut = std::ranges::max_element(excess) - excess.begin();
  const int64_t peak = excess[cut];
  if (peak <= target) return false;
  for (int64_t& bytes : excess) bytes = std::max<int64_t>(bytes - target, 0);

  const std::vector<Eviction> evictions =
      rank_evictions(draft.ir, usage, cut, excess, share_of(peak, least_share));
  const auto peak_with = [&](size_t count) {
    return Repeats(usage, cut, std::span(evictions).first(count)).peak();
  };
  const size_t count = count_needed(evictions.size(), peak_with, peak, target);
  if (count > 0) apply(draft, usage, cut, std::span(evictions).first(count));
  return count > 0;
}

bool recompute_across(Draft& draft, size_t position, int64_t least_bytes) {
  const Usage usage(draft.ir, draft.limits);
  const std::vector<Eviction> evictions =
      rank_evictions(draft.ir, usage, position, std::vector<int64_t>(usage.steps().size(), 1), least_bytes);
  if (!evictions.empty()) apply(draft, usage, position, evictions);
  return !evictions.empty();
}

void recompute_at_markers(Draft& draft, const Node& marker, int64_t target, int64_t least_bytes) {
  const size_t most_nodes = most_growth * draft.ir.nodes.size();
  const auto is_marker = [&](size_t position) { return draft.ir.nodes[position].op == marker.op; };
  // What is computed again after one marker may be alive at the next, so they go in order.
  for (size_t visited = 0; draft.ir.nodes.size() < most_nodes; ++visited) {
    const Usage usage(draft.ir, draft.limits);
    std::vector<int64_t> excess = live_bytes(usage.steps(), usage.bytes());
    std::vector<size_t> markers;
    for (size_t position = 0; position < excess.size(); ++position) {
      excess[position] = is_marker(position) ? std::max<int64_t>(excess[position] - target, 0) : 0;
      if (is_marker(position)) markers.push_back(position);
    }
    while (visited < markers.size() && excess[markers[visited]] == 0) ++visited;
    if (visited == markers.size()) return;

    const size_t cut = markers[visited];
    const std::vector<Eviction> evictions = rank_evictions(draft.ir, usage, cut, excess, least_bytes);
    const auto excess_with = [&](size_t count) {
      const auto is_passed = [&](size_t position) { return position <= cut && is_marker(position); };
      return Repeats(usage, cut, std::span(evictions).first(count)).excess(target, is_passed);
    };
    const int64_t so_far = excess_with(0);
    const size_t count = count_needed(evictions.size(), excess_with, so_far, so_far - excess[cut]);
    if (count > 0) apply(draft, usage, cut, std::span(evictions).first(count));
  }
}

}  // namespace snug::detail
