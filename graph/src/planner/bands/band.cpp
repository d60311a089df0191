// Chooses how many bands there are, and which images are computed again.

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

#include "core/labels.h"
#include "passes/passes.h"
#include "planner/bands/finder.h"
#include "planner/squeeze.h"

namespace snug::detail {
namespace {

constexpr int64_t fewest_bands = 4, most_bands = 128;
// Smaller bands lose more to their alignment and their halos than they save.
constexpr int64_t least_band = 2_KiB;
// More take longer to capture, and to offload, than anyone would wait.
constexpr int64_t most_banded_nodes = 12'000;
// More bands must lower the peak by this share, or by the second if they make no loop and still do not fit.
constexpr double least_gain = 1.0 / 64, least_gain_without_loops = 1.0 / 8;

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
    Found found = find_bands(whole_, target);
    banding_ = std::move(found.banding);
    phases_ = phases_of(whole_.ir, banding_);
    largest_ = found.largest;
    least_ = found.least;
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
    const std::optional<std::vector<Pace>> slowest = slowest_paces(banding_);
    Pace pace = pace_for(count, slowest);
    Draft draft = cut_at(pace);
    for (int64_t estimate = estimate_of(draft); estimate > target_;) {
      count = static_cast<int64_t>(2 * std::bit_floor<uint64_t>(count));
      if (count > most) break;
      const Pace coarser = std::exchange(pace, pace_for(count, slowest));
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
  Pace pace_for(int64_t count, const std::optional<std::vector<Pace>>& slowest) const {
    if (slowest) {
      if (Pace even = even_pace(banding_, *slowest, count); 2 * even.rounds > count) return even;
    }
    return uneven_pace(banding_, count);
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
    if (!options_.interleaves) {
      StorageSet stacks;
      for (const auto& [image, place] : slots) stacks.insert(place.storage.get());
      separate_slices(draft.ir, stacks, *draft.appearances);
    }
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
  prepare_for_bands(whole, target);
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
