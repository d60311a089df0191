#include <algorithm>
#include <numeric>

#include "core/labels.h"
#include "planner/draft.h"

namespace snug::detail {
namespace {

// A temporary under this share of the peak, such as a row's statistic, is no reason to move a node or to hold
// it.
constexpr double negligible_share = 1.0 / 4096;

/// The large temporaries that die at `position`.
std::vector<size_t> freed_by(const Usage& usage, size_t position, int64_t negligible) {
  std::vector<size_t> freed = usage.steps()[position].reads;
  std::erase_if(freed, [&](size_t value) {
    return usage.bytes()[value] <= negligible || usage.values()[value].users.back() != position;
  });
  return freed;
}

int64_t growth_at(const Usage& usage, size_t position, const std::vector<size_t>& freed) {
  int64_t growth = 0;
  for (const size_t value : usage.steps()[position].writes)
    growth += usage.values()[value].users.front() == position ? usage.bytes()[value] : 0;
  for (const size_t value : freed) growth -= usage.bytes()[value];
  return growth;
}

}  // namespace

bool reorder(Draft& draft, bool takes_others_along) {
  const Usage usage(draft.ir, draft.limits);
  const size_t count = usage.steps().size();
  const int64_t negligible = share_of(most_live_bytes(usage.steps(), usage.bytes()), negligible_share);

  // A node that needs more memory than it frees stays where it is. Any other can follow the last such node
  // that it depends on, and does so if it frees memory, or if one that does is waiting for it.
  std::vector<std::vector<size_t>> before = usage.dependencies();
  std::vector<size_t> time(count);
  std::vector<size_t> soonest(count, 0);
  int64_t freed_sooner = 0;
  for (size_t position = 0; position < count; ++position) {
    const std::vector<size_t> freed = freed_by(usage, position, negligible);
    const int64_t growth = growth_at(usage, position, freed);
    time[position] = position;
    const auto is_large = [&](size_t value) { return usage.bytes()[value] > negligible; };
    const bool holds_back = !takes_others_along && growth >= -negligible &&
                            std::ranges::any_of(usage.steps()[position].reads, is_large);
    if (growth > negligible || holds_back || draft.ir.nodes[position].op->has_side_effects()) {
      soonest[position] = position;
      continue;
    }
    for (const size_t value : freed) {
      const std::vector<size_t>& users = usage.values()[value].users;
      before[position].insert(before[position].end(), users.begin(), users.end() - 1);
    }
    for (const size_t earlier : before[position])
      soonest[position] = std::max(soonest[position], soonest[earlier]);
    if (growth < -negligible) time[position] = soonest[position];
  }
  for (size_t position = count; position-- > 0;) {
    for (const size_t earlier : before[position]) time[earlier] = std::min(time[earlier], time[position]);
  }

  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t position) { return time[position]; });
  if (std::ranges::is_sorted(order)) return false;

  // Those that overtake another. The one that frees most stands for them all.
  int64_t moved = 0;
  std::pair<int64_t, size_t> example = {0, 0};
  size_t least_later = count;
  for (auto position = order.rbegin(); position != order.rend(); ++position) {
    if (*position > least_later) {
      const int64_t bytes = -growth_at(usage, *position, freed_by(usage, *position, negligible));
      ++moved;
      freed_sooner += std::max<int64_t>(bytes, 0);
      example = std::max(example, {bytes, *position});
    }
    least_later = std::min(least_later, *position);
  }
  const Node& largest = draft.ir.nodes[example.second];
  draft.measures.push_back(
      {Measure::Kind::reorder,
       fmt::format("Runs {} ops earlier, such as {}, which frees {} sooner.", moved,
                   label_of(largest.op->name(), largest.line), format_bytes(freed_sooner))});
  sort_nodes(draft.ir.nodes, time);
  return true;
}

}  // namespace snug::detail
