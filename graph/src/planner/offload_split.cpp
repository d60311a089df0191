// Cuts nodes with large operands, and stacks, into parts that can be streamed.

#include <cmath>
#include <utility>

#include "fusion/heavy_op.h"
#include "planner/offload.h"
#include "planner/parts.h"
#include "planner/region.h"

namespace snug::detail {
namespace {

constexpr int64_t most_parts = 16;
// It keeps products in whole blocks, and loops in whole vectors.
constexpr int64_t usual_granule = 128;
// A cut that leaves a part with more than this share of what the whole spans is not worth its launches.
constexpr double least_gain = 0.75;

/// How many times too much it is.
double excess(const Spanned& spanned, const Spanned& most) {
  return std::max(static_cast<double>(spanned.state) / static_cast<double>(std::max<int64_t>(most.state, 1)),
                  static_cast<double>(spanned.all) / static_cast<double>(std::max<int64_t>(most.all, 1)));
}

void append_parts(Node node, const Spanned& most, Appearances& appearances, std::vector<Node>& nodes) {
  const double whole = excess(spanned_by(node), most);
  const auto parts = static_cast<int64_t>(std::ceil(std::min<double>(whole, most_parts)));
  // Only such an op is known to write all of its outputs, so that those can go through copies.
  const bool may_leave_gaps = loop::HeavyOp::of(node) != nullptr;
  std::optional<Cut> best;
  int64_t best_length = 0;
  double least = least_gain * whole;
  for (const Cut& cut : parts > 1 ? cuts_of(node, may_leave_gaps) : std::vector<Cut>()) {
    const int64_t granule = cut.size >= parts * usual_granule ? usual_granule : granule_of(cut, cut.size);
    const int64_t length = round_up(ceil_div(cut.size, parts), granule);
    if (!has_one_length(cut) || length >= cut.size) continue;
    // Parts that add up read and write their total each time.
    if (const double left = excess(spanned_by(part_of(cut, 0, length)), most) * (cut.is_summed ? 2 : 1);
        left < least) {
      least = left;
      best = cut;
      best_length = length;
    }
  }
  if (!best) return nodes.push_back(std::move(node));
  Node totals = best->node;
  std::vector<Node> roundings;
  if (best->is_summed) widen_totals(totals, appearances, roundings);
  for (int64_t first = 0; first < best->size; first += best_length) {
    append_part(part_of(*best, first, std::min(best_length, best->size - first)), best->node,
                best->is_summed ? &totals : nullptr, first == 0, appearances, nodes);
  }
  nodes.insert(nodes.end(), roundings.begin(), roundings.end());
}

}  // namespace

Spanned spanned_by(const Node& node) {
  StorageMap<ByteRange> ranges;
  for_each_addressed(node, [&](const Tensor& t, bool /*is_output*/) {
    ByteRange& range = ranges[t.storage().get()];
    range = range.hull(ByteRange::of(t));
  });
  Spanned spanned;
  for (const auto& [storage, range] : ranges) {
    spanned.all = checked_add(spanned.all, range.size());
    if (is_state(*storage)) spanned.state += range.size();
  }
  return spanned;
}

Ir with_large_nodes_split(Ir ir, const Spanned& most, Appearances& appearances) {
  for (Node& node : std::exchange(ir.nodes, {})) append_parts(std::move(node), most, appearances, ir.nodes);
  return ir;
}

void separate_slices(Ir& ir, const StorageSet& stacks, Appearances& appearances) {
  struct Part {
    int64_t end;
    Spec spec;
    std::shared_ptr<Storage> storage;
  };
  // By their first bytes.
  StorageMap<std::map<int64_t, Part>> parts;
  const auto is_in_stack = [&](const Tensor& t) {
    return stacks.contains(t.storage().get()) && t.size() > 0;
  };
  for (const Node& node : ir.nodes) {
    for_each_addressed(node, [&](const Tensor& t, bool /*is_output*/) {
      if (!is_in_stack(t)) return;
      std::map<int64_t, Part>& all = parts[t.storage().get()];
      int64_t first = first_byte(t), end = end_byte(t);
      for (auto next = all.lower_bound(end); next != all.begin() && std::prev(next)->second.end > first;) {
        --next;
        first = std::min(first, next->first);
        end = std::max(end, next->second.end);
        next = all.erase(next);
      }
      all[first] = {end, {{(end - first) / itemsize(t.dtype())}, t.dtype()}};
    });
  }
  for (Node& node : ir.nodes) {
    transform_operands(node, [&](const Tensor& t) {
      if (!is_in_stack(t) || parts.at(t.storage().get()).size() == 1) return t;
      auto& [first, part] = *std::prev(parts.at(t.storage().get()).upper_bound(first_byte(t)));
      const int64_t origin = first / allocation_alignment * allocation_alignment;
      if (!part.storage) part.storage = appearances.derive(t.storage(), part.end - origin, part.spec);
      return Tensor(part.storage, t.dtype(),
                    {t.shape(), t.strides(), t.layout().offset - origin / itemsize(t.dtype())});
    });
  }
}

}  // namespace snug::detail
