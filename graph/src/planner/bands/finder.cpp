#include "planner/bands/finder.h"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "loop/loop.h"
#include "planner/region.h"

namespace snug::detail {
namespace {

// A temporary stays whole if it is under this share of the target, or that of the largest.
constexpr double share_of_target = 1.0 / 32, share_of_largest = 1.0 / 64;
// An axis of this size has room for enough bands.
constexpr int64_t long_axis = 64;
// Half of a node's work may touch this share of a period, halos included.
constexpr double widest_half = 0.8;

/// Spreads from the nodes that have halos, through the large temporaries, to the nodes that use those.
class BandFinder {
 public:
  BandFinder(const Draft& draft, int64_t target, bool may_need_passes)
      : ir_(draft.ir), usage_(draft.ir, draft.limits), may_need_passes_(may_need_passes) {
    for (const int64_t bytes : usage_.bytes()) largest_ = std::max(largest_, bytes);
    least_ = std::max({share_of(target, share_of_target), share_of(largest_, share_of_largest), int64_t{1}});
  }

  Found run() && {
    // A convolution has one axis to offer, and a stencil then follows its neighbours.
    for (const bool is_loop : {false, true}) {
      for (size_t position = 0; position < ir_.nodes.size(); ++position) {
        const Node& node = ir_.nodes[position];
        if (loop::is_loop(node) == is_loop && !found_.sweeps.contains(position) && has_halos(node))
          start_at(position);
      }
    }
    return {std::move(found_), largest_, least_};
  }

 private:
  std::vector<size_t> large_values(size_t position) const {
    std::vector<size_t> values = usage_.steps()[position].writes;
    values.insert(values.end(), usage_.steps()[position].reads.begin(), usage_.steps()[position].reads.end());
    std::erase_if(values, [&](size_t value) {
      return usage_.bytes()[value] < least_ || found_.periods.contains(usage_.values()[value].storage.get());
    });
    return values;
  }

  void start_at(size_t seed) {
    std::vector<Sweep> sweeps = sweeps_of(ir_.nodes[seed]);
    // The outermost long axis gives bands that are contiguous.
    std::ranges::stable_sort(sweeps, std::greater(), [](const Sweep& sweep) {
      return std::pair(std::min(sweep.size, long_axis),
                       sweep.output_axis ? sweep.node.outputs[0].strides()[*sweep.output_axis] : 0);
    });
    for (Sweep& sweep : sweeps) {
      if (sweep.needs_passes) continue;
      found_.sweeps.insert_or_assign(seed, std::move(sweep));
      const size_t before = found_.periods.size();
      for (std::deque<size_t> open = {seed}; !open.empty(); open.pop_front()) {
        for (const size_t value : large_values(open.front())) take_in(value, open);
      }
      if (found_.periods.size() > before) return;
    }
    found_.sweeps.erase(seed);
  }

  void take_in(size_t value, std::deque<size_t>& open) {
    const auto& [storage, users, writers] = usage_.values()[value];
    if (writers.empty() || !std::equal(writers.begin(), writers.end(), users.begin())) return;
    std::set<int64_t> periods, itemsizes;
    bool is_updated = false;
    for (const size_t user : users) {
      const auto known = found_.sweeps.find(user);
      for_each_addressed(known != found_.sweeps.end() ? known->second.node : ir_.nodes[user],
                         [&](const Tensor& t, bool is_output) {
                           if (t.storage() != usage_.values()[value].storage) return;
                           is_updated |= !is_output && user <= usage_.values()[value].writers.back();
                           itemsizes.insert(itemsize(t.dtype()));
                           for (int64_t axis = 0; axis < t.ndim(); ++axis) periods.insert(period_of(t, axis));
                         });
    }
    if (is_updated || itemsizes.size() > 1) return;
    for (auto period = periods.rbegin(); period != periods.rend() && *period > 0; ++period) {
      std::optional<std::map<size_t, Sweep>> added = sweeps_for(value, *period);
      if (!added) continue;
      for (const auto& [position, sweep] : *added) open.push_back(position);
      found_.sweeps.merge(*added);
      found_.periods[storage.get()] = *period;
      return;
    }
  }

  /// For the users that have none yet, if all can go through the value with that period.
  std::optional<std::map<size_t, Sweep>> sweeps_for(size_t value, int64_t period) const {
    const Storage& storage = *usage_.values()[value].storage;
    const auto suits = [&](const Sweep& sweep) { return goes_through(sweep, storage, period); };
    std::vector<size_t> others;
    for (const size_t user : usage_.values()[value].users) {
      const auto known = found_.sweeps.find(user);
      if (known == found_.sweeps.end()) {
        others.push_back(user);
      } else if (!suits(known->second)) {
        return {};
      }
    }
    std::map<size_t, Sweep> added;
    for (const size_t user : others) {
      const std::vector<Sweep> sweeps = sweeps_of(ir_.nodes[user], &storage, period);
      const auto sweep = std::ranges::find_if(sweeps, suits);
      if (sweep == sweeps.end()) return {};
      added.emplace(user, *sweep);
    }
    return added;
  }

  bool goes_through(const Sweep& sweep, const Storage& storage, int64_t period) const {
    if ((sweep.needs_passes && !may_need_passes_) || !range_in_period(sweep.node, storage, period))
      return false;
    if (const Tensor& output = sweep.node.outputs[0]; output.storage().get() == &storage)
      return sweep.output_axis && period_of(output, *sweep.output_axis) == period;
    const int64_t half = sweep.size / 2;
    const ByteRange early = range_in_period(sweep.band(0, half), storage, period).value();
    const ByteRange late = range_in_period(sweep.band(half, sweep.size), storage, period).value();
    return early.first <= late.first && early.end <= late.end &&
           std::max(early.size(), late.size()) <= share_of(period, widest_half);
  }

  const Ir& ir_;
  Usage usage_;
  bool may_need_passes_;
  int64_t largest_ = 0;
  int64_t least_ = 0;
  Banding found_;
};

/// A node that runs in bands has one output, and a max pool for training also has its indices.
void separate_outputs(Draft& draft) {
  for (Node& node : std::exchange(draft.ir.nodes, {})) {
    const auto is_read = [&](const Tensor& t) {
      return std::ranges::count(node.inputs, t.storage(), &Tensor::storage) > 0;
    };
    if (node.outputs.size() < 2 || !loop::is_loop(node) || std::ranges::any_of(node.outputs, is_read)) {
      draft.ir.nodes.push_back(std::move(node));
      continue;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      loop::Loop one = loop::Loop::of(node).value();
      one.plain_reference = nullptr;
      one.outputs = {one.outputs[i]};
      one.program.results = {one.program.results[i]};
      one.prune();
      draft.ir.nodes.push_back(one.to_node(node.line));
    }
  }
}

void separate_passes(Draft& draft, const Banding& banding) {
  std::vector<Node> nodes;
  for (size_t position = 0; position < draft.ir.nodes.size(); ++position) {
    const auto sweep = banding.sweeps.find(position);
    if (sweep == banding.sweeps.end() || !sweep->second.needs_passes) {
      nodes.push_back(draft.ir.nodes[position]);
      continue;
    }
    for (Node& pass : in_passes(sweep->second.node, *sweep->second.needs_passes, *draft.appearances))
      nodes.push_back(std::move(pass));
  }
  draft.ir.nodes = std::move(nodes);
}

}  // namespace

void prepare_for_bands(Draft& draft, int64_t target) {
  separate_outputs(draft);
  separate_passes(draft, BandFinder(draft, target, /*may_need_passes=*/true).run().banding);
}

Found find_bands(const Draft& draft, int64_t target) {
  return BandFinder(draft, target, /*may_need_passes=*/false).run();
}

}  // namespace snug::detail
