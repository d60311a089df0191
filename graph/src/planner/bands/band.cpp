// Chooses what to run in bands of rows, and in how many.

#include <algorithm>
#include <bit>
#include <deque>
#include <set>
#include <utility>

#include "core/labels.h"
#include "loop/loop.h"
#include "passes/passes.h"
#include "planner/bands/wavefront.h"
#include "planner/region.h"
#include "planner/squeeze.h"

namespace snug::detail {
namespace {

// A temporary stays whole if it is under this share of the target, or that of the largest.
constexpr double share_of_target = 1.0 / 32, share_of_largest = 1.0 / 64;
constexpr int64_t fewest_bands = 4, most_bands = 128;
// Smaller bands lose more to their alignment and their halos than they save.
constexpr int64_t least_band = 2_KiB;
// More take longer to capture, and to offload, than anyone would wait.
constexpr int64_t most_banded_nodes = 12'000;
// More bands must lower the peak by this share, or by the second if they make no loop and still do not fit.
constexpr double least_gain = 1.0 / 64, least_gain_without_loops = 1.0 / 8;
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

  Banding run() {
    // A convolution has one axis to offer, and a stencil then follows its neighbours.
    for (const bool is_loop : {false, true}) {
      for (size_t position = 0; position < ir_.nodes.size(); ++position) {
        const Node& node = ir_.nodes[position];
        if (loop::is_loop(node) == is_loop && !found_.sweeps.contains(position) && has_halos(node))
          start_at(position);
      }
    }
    return std::move(found_);
  }

  int64_t largest() const { return largest_; }
  /// Smaller temporaries stay whole.
  int64_t least() const { return least_; }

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
      return std::pair(std::min(sweep.size, most_bands / 2),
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

/// Takes apart the loops that reduce across the bands and then go on, as a norm does.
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

Measure describe(const Draft& draft, const Wavefront& wavefront) {
  const Banding& banding = wavefront.banding;
  int64_t count = 0;
  for (const Phase& phase : wavefront.phases) {
    for (const Round& round : phase.rounds) count = std::max(count, round.number + round.repeats);
  }
  const Usage usage(draft.ir, draft.limits);
  std::pair<int64_t, size_t> largest;
  for (size_t value = 0; value < usage.values().size(); ++value) {
    if (banding.periods.contains(usage.values()[value].storage.get()))
      largest = std::max(largest, {usage.bytes()[value], value});
  }
  const Node& first = banding.sweeps.begin()->second.node;
  return {Measure::Kind::tile,
          fmt::format("Runs {} ops in {} bands of rows, starting with {}, so that {} exists only as bands.",
                      banding.sweeps.size(), count, label_of(first.op->name(), first.line),
                      describe(draft, usage, largest.second))};
}

/// A step in the fewest bands that meet a target, or in as many as help.
class Bands {
 public:
  Bands(Draft whole, int64_t target, const BandOptions& options)
      : whole_(std::move(whole)), target_(target), options_(options) {
    BandFinder finder(whole_, target, /*may_need_passes=*/false);
    banding_ = finder.run();
    phases_ = phases_of(whole_.ir, banding_);
    largest_ = finder.largest();
    least_ = finder.least();
  }

  bool empty() const { return banding_.periods.empty(); }

  Draft cut() const {
    const int64_t most =
        std::clamp(std::min(most_banded_nodes / std::ssize(banding_.sweeps), largest_ / least_band),
                   fewest_bands, most_bands);
    const int64_t wanted = options_.largest_band > 0 ? ceil_div(largest_, options_.largest_band) : 0;
    int64_t count = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(wanted, most)));
    // A power of two gives equal bands, but may make them half as large as they could be.
    if (count / 4 * 3 >= wanted) count = count / 4 * 3;
    count = std::clamp(count, fewest_bands, most);
    Pace pace = pace_for(count);
    Draft draft = cut_at(pace);
    for (int64_t estimate = estimate_of(draft); estimate > target_;) {
      count = static_cast<int64_t>(2 * std::bit_floor<uint64_t>(count));
      if (count > most) break;
      const Pace coarser = std::exchange(pace, pace_for(count));
      if (pace.rounds == coarser.rounds) continue;
      Draft finer = cut_at(pace);
      const int64_t before = std::exchange(estimate, estimate_of(finer));
      const bool loses_loops = coarser.is_even() && !pace.is_even() && estimate > target_;
      if (before - estimate < share_of(before, loses_loops ? least_gain_without_loops : least_gain)) break;
      draft = std::move(finer);
    }
    return draft;
  }

  /// Ties the nodes that `with_less_kept` has repeated to their originals. False if one has other bands.
  bool tie_repeats(const Bands& once) {
    const std::map<const Op*, int> uses = once.uses_of_ops();
    std::map<const Op*, size_t> firsts;
    for (size_t position = 0; position < whole_.ir.nodes.size(); ++position) {
      const Node& node = whole_.ir.nodes[position];
      const auto [first, is_new] = firsts.try_emplace(node.op.get(), position);
      const auto used = uses.find(node.op.get());
      // A pointwise value has the same bits in any band.
      if (is_new || used == uses.end() || used->second > 1 || is_pointwise(node)) continue;
      if (!axis_of(position) || axis_of(position) != axis_of(first->second)) return false;
      const Storage* const original = whole_.ir.nodes[first->second].outputs[0].storage().get();
      banding_.originals[node.outputs[0].storage().get()] = banding_.originals[original] = original;
    }
    return true;
  }

  /// The step, with up to `bytes` less waiting between its phases. Later phases compute that again.
  Draft with_less_kept(int64_t bytes) const {
    Draft draft = whole_;
    draft.ir.nodes.clear();
    for (const Phase& phase : phases_) {
      for (const auto* positions : {&phase.before, &phase.banded, &phase.after}) {
        for (const size_t position : *positions) draft.ir.nodes.push_back(whole_.ir.nodes[position]);
      }
      draft.ir.nodes.push_back(end_of_phase());
    }
    // What counts as an output is not computed again. A whole tensor would end a phase, and so keep what
    // comes with it. A repeat is known by its op.
    const std::map<const Op*, int> uses = uses_of_ops();
    for (const Node& node : whole_.ir.nodes) {
      std::ranges::copy_if(node.outputs, std::back_inserter(draft.ir.outputs), [&](const Tensor& t) {
        return !banding_.periods.contains(t.storage().get()) ||
               (uses.at(node.op.get()) > 1 && !is_pointwise(node));
      });
    }
    const Usage usage(draft.ir, draft.limits);
    const std::vector<int64_t> live = live_bytes(usage.steps(), usage.bytes());
    int64_t most = 0;
    for (size_t position = 0; position < live.size(); ++position)
      most = std::max(most, draft.ir.nodes[position].op == end_of_phase().op ? live[position] : 0);
    recompute_at_markers(draft, end_of_phase(), std::max<int64_t>(most - bytes, 0), least_);
    draft.ir.outputs = whole_.ir.outputs;
    draft.ir = without_barriers(std::move(draft.ir));
    return draft;
  }

 private:
  std::map<const Op*, int> uses_of_ops() const {
    std::map<const Op*, int> uses;
    for (const Node& node : whole_.ir.nodes) ++uses[node.op.get()];
    return uses;
  }

  /// The length of the axis along which a node's result is banded, and its period.
  std::optional<std::pair<int64_t, int64_t>> axis_of(size_t position) const {
    const auto period = banding_.periods.find(whole_.ir.nodes[position].outputs[0].storage().get());
    if (period == banding_.periods.end()) return {};
    return std::pair(banding_.sweeps.at(position).size, period->second);
  }

  /// Only an even one makes loops, so it may have fewer rounds, but not half as many.
  Pace pace_for(int64_t count) const {
    std::optional<Pace> even = even_pace(banding_, count);
    return even && 2 * even->rounds > count ? std::move(*even) : uneven_pace(banding_, count);
  }

  Draft cut_at(const Pace& pace) const {
    const Wavefront wavefront(whole_.ir, banding_, phases_, pace);
    Draft draft = whole_;
    const StorageMap<Slots> slots = place_slots(wavefront, options_.interleaves, *draft.appearances);
    draft.ir.nodes = in_bands(whole_, wavefront, slots, [&](Ir ir) {
      ir.workspace_limits = whole_.ir.workspace_limits;
      Draft body{.ir = std::move(ir), .limits = whole_.limits, .appearances = whole_.appearances};
      reorder(body);
      limit_growth(body);
      return join_loops(std::move(body.ir), options_.packs);
    });
    limit_growth(draft);
    draft.measures.push_back(describe(whole_, wavefront));
    return draft;
  }

  /// Joining the two copies of a halo holds the next band early, which the whole step's limit would allow.
  static void limit_growth(Draft& draft) {
    draft.ir.arena_limit = static_cast<double>(estimate_of(draft)) * allowed_growth;
  }

  Draft whole_;
  int64_t target_;
  BandOptions options_;
  Banding banding_;
  std::vector<Phase> phases_;
  int64_t largest_ = 0;
  int64_t least_ = 0;
};

}  // namespace

bool band(Draft& draft, int64_t target, const BandOptions& options) {
  if (std::ranges::none_of(draft.ir.nodes, has_halos)) return false;
  Draft whole = draft;
  separate_outputs(whole);
  separate_passes(whole, BandFinder(whole, target, /*may_need_passes=*/true).run());
  // A node that frees an image, such as a residual block's projection, may then run a phase earlier.
  reorder(whole, /*takes_others_along=*/false);
  const Bands bands(std::move(whole), target, options);
  if (bands.empty()) return false;
  draft = bands.cut();
  const int64_t estimate = estimate_of(draft);
  if (!options.recomputes || estimate <= target) return true;
  Bands again(bands.with_less_kept(estimate - target), target, options);
  if (again.empty() || !again.tie_repeats(bands)) return true;
  if (Draft leaner = again.cut(); estimate_of(leaner) < estimate - share_of(estimate, least_gain))
    draft = std::move(leaner);
  return true;
}

}  // namespace snug::detail
