// The search for a plan that fits. The measures work on estimates, since they come before loops are joined
// and buffers placed, so each idea is finished and its target corrected by what the estimate missed.

#include "planner/planner.h"

#include <algorithm>
#include <utility>

#include "fusion/heavy_op.h"
#include "ir/trace.h"
#include "passes/passes.h"
#include "planner/collectives.h"
#include "planner/dense_operands.h"
#include "planner/host_search.h"
#include "planner/lowering.h"
#include "planner/squeeze.h"

namespace snug::detail {
namespace {

// How often a target is corrected. Each time costs a whole plan.
constexpr int most_corrections = 5;
// A plan that leaves no more than this share of its room unused would not get faster from another try.
constexpr double unused_room = 0.02;
// After a miss the target drops by this share of the room besides, and by twice as much each time, since
// values are evicted whole and a small change may give the same plan again.
constexpr double first_margin = 1.0 / 512;
// How far the estimate may be over the room, as a share of it and in bytes, for the plan to fit even so.
constexpr double estimate_error = 0.25;
constexpr int64_t estimate_error_bytes = 1_MiB;
// If reordering lowers the peak by less than this share of the room, the step may be faster without it.
constexpr double idle_reordering = 0.1;
// Bands aim at each of these shares of the room. Their buffers leave gaps, and a lower target also cuts
// smaller images and computes more again, which may be faster than ever finer bands.
constexpr std::array shares_for_bands = {0.95, 0.7, 0.4};
// The libraries have no use for a smaller workspace, so the next to try is none.
constexpr int64_t least_workspace = 64_KiB;
// Loops that share a launch need their memory at the same time, which matters in an arena under this.
constexpr int64_t small_arena = 64_MiB;

WorkspaceLimits limits_of(const PoolOptions& options) {
  return {options.gemm_workspace, options.fft_workspace, options.conv_workspace};
}

class Search {
 public:
  Search(const PoolOptions& options, const Need& need) : options_(options), need_(need) {}

  PlannedStep run(Draft draft) {
    PlannedStep plain = finish(draft, /*packs=*/true);
    const int64_t peak = plain.plan.peak;
    const double seconds = plain.plan.expected_seconds;
    PlannedStep step = fits(plain) ? std::move(plain) : search(std::move(draft), std::move(plain));
    step.plan.budget = options_.budget;
    step.plan.host_budget = options_.host_budget;
    step.plan.unconstrained_peak = peak;
    step.plan.added_seconds = std::max(step.plan.expected_seconds - seconds, 0.0);
    return step;
  }

 private:
  /// State that another graph keeps in host memory is better staged than used in place.
  bool fits(const PlannedStep& step) const {
    return need_(step) <= options_.budget && step.plan.host_state == 0;
  }

  PlannedStep finish(const Draft& draft, bool packs) const {
    return placed(joined(draft, options_, packs), draft);
  }

  /// Keeps the draft's plan if it is the fastest that fits so far. Returns the size of its arena.
  int64_t consider(const Draft& draft) {
    PlannedStep step = finish(draft, /*packs=*/true);
    if (!fits(step) && step.plan.arena < small_arena) step = finish(draft, /*packs=*/false);
    const int64_t arena = step.plan.arena;
    if (fits(step) && (!best_ || step.plan.expected_seconds < best_->plan.expected_seconds))
      best_ = std::move(step);
    return arena;
  }

  void shrink_workspaces(const Draft& draft, int64_t arena) {
    if (largest_of(draft.limits) == 0 || !fits(finish(with_workspaces_under(draft, 0), /*packs=*/true)))
      return;
    for (int64_t cap = std::min(largest_of(draft.limits), arena); !best_;) {
      cap = cap > least_workspace ? cap / 2 : 0;
      consider(with_workspaces_under(draft, cap));
    }
  }

  void squeeze_into(const Draft& draft, int64_t room, double tile_price) {
    int64_t target = room;
    for (int correction = 0; correction < most_corrections && target > 0; ++correction) {
      const Draft tried = squeezed(draft, target, tile_price);
      // Without a tile, this is what the lowest price gave.
      if (tile_price > 0 && std::ranges::count(tried.measures, Measure::Kind::tile, &Measure::kind) == 0)
        return;
      const int64_t estimate = estimate_of(tried);
      // Joining loops does not make up for twice the memory.
      if (estimate - room > room) return;
      const int64_t spare = room - consider(tried);
      if (spare >= 0 ? spare <= share_of(room, unused_room) : estimate > target) return;
      const int64_t next = estimate + spare - (spare < 0 ? share_of(room, first_margin) << correction : 0);
      if (spare >= 0 && next <= target) return;
      target = next;
    }
  }

  /// They do not depend on the budget, so the peak of one is a budget that is sure to work.
  std::vector<Draft> leanest(const Draft& original, const Draft& reordered) const {
    std::vector<Draft> drafts = {with_workspaces_under(original, 0)};
    if (!may_rewrite()) return drafts;
    const Draft lean = with_workspaces_under(reordered, 0);
    drafts.push_back(lean);
    for (const double price : {tile_prices.front(), tile_prices.back()})
      drafts.push_back(squeezed(lean, 0, price));
    const auto in_bands = [&](int64_t target, const BandOptions& options) -> std::optional<Draft> {
      Draft draft = drafts.front();
      if (!band(draft, target, options)) return {};
      reorder(draft);
      return squeezed(std::move(draft), 0, tile_prices.front());
    };
    std::optional<Draft> apart = in_bands(0, {.interleaves = false});
    if (!apart) return drafts;
    int64_t least = estimate_of(drafts.emplace_back(std::move(*apart)));
    // Computing everything again may make so many nodes that the bands stay coarse.
    for (const int64_t target : {least / 4, int64_t{0}}) {
      std::optional<Draft> leaner = in_bands(target, {.recomputes = true});
      if (leaner && estimate_of(*leaner) < least)
        least = estimate_of(drafts.emplace_back(std::move(*leaner)));
    }
    return drafts;
  }

  /// `step` is the draft's, which has no workspaces. A library may be ten times slower for that, so it gets
  /// what the budget has left.
  PlannedStep with_spare_workspaces(Draft draft, PlannedStep step) const {
    std::erase_if(draft.measures,
                  [](const Measure& m) { return m.kind == Measure::Kind::shrink_workspaces; });
    draft.limits = limits_of(options_);
    for (int64_t cap = options_.budget - need_(step); cap >= least_workspace; cap /= 4) {
      PlannedStep roomier = finish(with_workspaces_under(draft, cap), /*packs=*/false);
      if (fits(roomier)) return roomier;
    }
    return step;
  }

  PlannedStep smallest(const std::vector<Draft>& drafts, PlannedStep plain) const {
    const Draft* chosen = nullptr;
    std::vector<int64_t> estimates(drafts.size());
    std::ranges::transform(drafts, estimates.begin(), estimate_of);
    const int64_t least = std::ranges::min(estimates);
    for (size_t i = 0; i < drafts.size(); ++i) {
      // In a large step, joining loops does not make up for twice the memory.
      if (drafts[0].ir.nodes.size() > small_step && estimates[i] - least > least) continue;
      PlannedStep step = finish(drafts[i], /*packs=*/false);
      if (step.plan.peak >= plain.plan.peak) continue;
      plain = std::move(step);
      chosen = &drafts[i];
    }
    if (chosen == nullptr || !fits(plain)) return plain;
    return with_spare_workspaces(*chosen, std::move(plain));
  }

  bool may_rewrite() const { return options_.fit && options_.optimize; }

  /// `draft` is the original, reordered if that changes anything.
  void search_on_device(const Draft& original, const Draft& draft, const PlannedStep& plain) {
    const int64_t room = options_.budget - (need_(plain) - plain.plan.arena);
    const bool is_reordered = !draft.measures.empty();
    // Finishing a draft is most of the work, and the mild measures are of no use when far too much is needed.
    const int64_t in_given_order = estimate_of(original);
    const int64_t gain = in_given_order - estimate_of(with_workspaces_under(draft, 0));
    if (room >= 0 &&
        plain.plan.arena - gain - room <= share_of(room, estimate_error) + estimate_error_bytes) {
      if (is_reordered) consider(draft);
      if (!best_) shrink_workspaces(draft, plain.plan.arena);
    }
    if (!best_ && room > 0 && may_rewrite()) {
      const Draft lean = with_workspaces_under(draft, share_of(room, workspace_share));
      for (const double price : tile_prices) {
        if (!best_ || price < HUGE_VAL) squeeze_into(lean, room, price);
      }
      // Reordering moves each update next to its gradient, which parts loops that would have been joined.
      if (best_ && is_reordered && in_given_order - estimate_of(draft) < share_of(room, idle_reordering)) {
        const Draft unmoved = with_workspaces_under(original, share_of(room, workspace_share));
        for (const double price : std::span(tile_prices).first(2)) squeeze_into(unmoved, room, price);
      }
    }
    if (!best_ && room > 0 && may_rewrite()) search_in_bands(original, room);
  }

  void search_in_bands(const Draft& original, int64_t room) {
    for (const double share : shares_for_bands) {
      Draft in_bands = with_workspaces_under(original, share_of(room, workspace_share));
      const int64_t target = share_of(room, share);
      if (!band(in_bands, target, {.largest_band = target, .recomputes = true, .packs = true})) return;
      reorder(in_bands);
      squeeze_into(in_bands, room, tile_prices.front());
    }
  }

  PlannedStep search(Draft original, PlannedStep plain) {
    original.fixed = plain.plan.peak - plain.plan.arena;
    Draft draft = original;
    if (may_rewrite()) reorder(draft);
    if (plain.plan.host_state == 0) search_on_device(original, draft, plain);
    if (options_.host_budget == 0 && plain.plan.host_state == 0)
      return best_ ? std::move(*best_) : smallest(leanest(original, draft), std::move(plain));

    HostSearch with_host(options_, need_, plain);
    with_host.add_squeezed(original, draft);
    if (!need_.spares_host) with_host.improve(best_);
    if (best_) return std::move(*best_);
    const std::vector<Draft> drafts = leanest(original, draft);
    for (const Draft& lean : drafts) with_host.add(lean);
    with_host.improve(best_);
    return best_ ? std::move(*best_) : with_host.smallest(drafts, smallest(drafts, std::move(plain)));
  }

  const PoolOptions& options_;
  const Need& need_;
  std::optional<PlannedStep> best_;
};

/// Whether it sums large operands to a small result, as a weight's gradient does, and adds something to that.
bool adds_to_long_sum(const Node& node) {
  const loop::HeavyOp* op = loop::HeavyOp::of(node);
  bool adds = false;
  for (size_t i = 0; op != nullptr && i < node.inputs.size(); ++i) {
    if (!op->is_addend(i) && node.inputs[i].size() <= node.outputs[0].size()) return false;
    adds |= op->is_addend(i);
  }
  return adds;
}

PlannedStep search_plans(const Ir& ir, const PoolOptions& options, const Need& need,
                         Appearances& appearances) {
  const WorkspaceLimits limits = limits_of(options);
  const auto search = [&](Ir start) {
    appearances.add(start);
    return Search(options, need).run({.ir = std::move(start), .limits = limits, .appearances = &appearances});
  };
  if (!options.optimize) return search(ir);
  const auto simplified = [&](const SimplifyOptions& passes) {
    Ir copy = passes.chooses_layouts ? with_dense_operands(ir, appearances) : ir;
    copy.workspace_limits = limits;
    return simplify(std::move(copy), passes);
  };
  Ir simple = simplified({});
  // The gradients of a weight that is used twice can share tiles only if their addition comes after those.
  const bool may_unfold =
      options.fit && simple.nodes.size() <= small_step && std::ranges::any_of(simple.nodes, adds_to_long_sum);
  PlannedStep step = search(std::move(simple));

  int64_t with_copies = 0;
  const auto try_with = [&](const SimplifyOptions& passes) {
    if (need(step) <= options.budget) return;
    PlannedStep other = search(simplified(passes));
    if (need(other) >= need(step)) return;
    const double unconstrained_seconds = step.plan.expected_seconds - step.plan.added_seconds;
    other.plan.unconstrained_peak = step.plan.unconstrained_peak;
    other.plan.added_seconds = std::max(other.plan.expected_seconds - unconstrained_seconds, 0.0);
    if (!passes.chooses_layouts) {
      other.plan.measures.push_back(
          {Measure::Kind::keep_layouts,
           fmt::format("Leaves operands in layouts for which their kernels may be many times slower. A "
                       "budget of {} bytes ({}) has room to copy them.",
                       with_copies, format_bytes(with_copies))});
    }
    step = std::move(other);
  };
  if (may_unfold) try_with({.folds_neighbours = false});
  // The copies of a step's own inputs and outputs can be most of its memory.
  const auto wants_copies = [](const Node& node) {
    return wants_channels_last(node) || wants_dense_operands(node);
  };
  if (need(step) > options.budget && std::ranges::any_of(ir.nodes, wants_copies)) {
    with_copies = need(step);
    try_with({.chooses_layouts = false});
    if (may_unfold) try_with({.folds_neighbours = false, .chooses_layouts = false});
  }
  return step;
}

/// The search for a step that has loops or branches. It goes from the fastest way to run them to the
/// smallest.
class LoopSearch {
 public:
  LoopSearch(const Ir& traced, const PoolOptions& options, const Need& need, Appearances& appearances)
      : traced_(traced),
        options_(options),
        need_(need),
        appearances_(appearances),
        best_(plan_with({.lifts = options.optimize})) {}

  PlannedStep run() && {
    if (!options_.fit || !options_.optimize || (best_.step.plan.measures.empty() && fits(best_)))
      return std::move(best_.step);
    constexpr LoopOptions leanest{.levels = 3, .lifts = false};
    for (const LoopOptions& loops :
         {LoopOptions{.levels = 2}, {.levels = 2, .lifts = false}, {.levels = 3}, leanest}) {
      if (consider(plan_with(loops))) return std::move(best_.step);
    }
    const LoopOptions loops = best_.loops;
    const int64_t room = best_.largest_body - (need_(best_.step) - options_.budget);
    for (const double price : tile_prices) {
      if (room <= 0) break;
      // What does not fit must not become the smallest plan, which is the same under any budget.
      Attempt tried = plan_with(loops, Squeeze{room - share_of(room, unused_room), price});
      if (fits(tried) && consider(std::move(tried))) return std::move(best_.step);
    }
    for (const double price : {tile_prices.front(), tile_prices.back()}) {
      if (consider(plan_with(leanest, Squeeze{0, price}))) break;
    }
    return std::move(best_.step);
  }

 private:
  /// For the bodies, as `squeezed` takes them.
  struct Squeeze {
    int64_t target;
    double tile_price;
  };
  struct Attempt {
    LoopOptions loops;
    int64_t largest_body = 0;
    PlannedStep step;
  };

  bool fits(const Attempt& attempt) const { return need_(attempt.step) <= options_.budget; }

  Attempt plan_with(const LoopOptions& loops, std::optional<Squeeze> squeeze = {}) const {
    Attempt attempt{loops};
    std::vector<Measure> of_loops;
    Lowering lowering(loops, [&](Ir body) {
      if (!options_.optimize) return body;
      const WorkspaceLimits limits = body.workspace_limits = limits_of(options_);
      Draft draft{.ir = simplify(with_dense_operands(std::move(body), appearances_)),
                  .limits = limits,
                  .appearances = &appearances_};
      if (squeeze && estimate_of(draft) > squeeze->target) {
        appearances_.add(draft.ir);
        reorder(draft);
        draft = squeezed(std::move(draft), squeeze->target, squeeze->tile_price);
        of_loops.insert(of_loops.end(), draft.measures.begin(), draft.measures.end());
      }
      draft.ir = without_barriers(with_stacks_in_place(join_loops(std::move(draft.ir), /*packs=*/true)));
      attempt.largest_body = std::max(attempt.largest_body, estimate_of(draft));
      return std::move(draft.ir);
    });
    const Ir lowered = lowering.run(traced_);
    appearances_.add(lowered);
    attempt.step = search_plans(lowered, options_, need_, appearances_);
    std::vector<Measure>& measures = attempt.step.plan.measures;
    of_loops.insert(of_loops.begin(), lowering.measures().begin(), lowering.measures().end());
    if (!loops.lifts && options_.optimize)
      of_loops.push_back(
          {Measure::Kind::tile,
           "Leaves in their loops the ops that would be faster if done once for all iterations."});
    measures.insert(measures.begin(), of_loops.begin(), of_loops.end());
    return attempt;
  }

  /// Keeps it if it is smaller, or fits and is faster. Returns whether the best fits.
  bool consider(Attempt attempt) {
    Plan &plan = attempt.step.plan, &best = best_.step.plan;
    plan.unconstrained_peak = best.unconstrained_peak;
    plan.added_seconds = std::max(plan.expected_seconds - (best.expected_seconds - best.added_seconds), 0.0);
    if (fits(attempt) && fits(best_) ? plan.expected_seconds < best.expected_seconds
                                     : need_(attempt.step) < need_(best_.step))
      best_ = std::move(attempt);
    return fits(best_);
  }

  const Ir& traced_;
  const PoolOptions& options_;
  const Need& need_;
  Appearances& appearances_;
  Attempt best_;
};

}  // namespace

void check_options(const PoolOptions& options) {
  if (std::min({options.budget, options.gemm_workspace, options.fft_workspace, options.conv_workspace,
                options.host_budget}) < 0) {
    throw Error("a pool's budgets and workspace limits cannot be negative");
  }
  if (options.prefetch < 0) throw Error("a pool's prefetch cannot be negative");
}

PlannedStep plan_ir(const Ir& traced, const PoolOptions& options, const Need& need) {
  Appearances appearances(traced);
  PlannedStep step = plan_with_collectives(traced, options, need, [&](const Ir& ir, int64_t budget) {
    PoolOptions within = options;
    within.budget = budget;
    return std::ranges::any_of(ir.nodes, Deferred::of) ? LoopSearch(ir, within, need, appearances).run()
                                                       : search_plans(ir, within, need, appearances);
  });
  for (size_t i = 0; i < step.storages.size(); ++i) {
    if (step.storages[i]) step.plan.buffers[i].spec = appearances.of(step.storages[i]);
  }
  return step;
}

Plan plan_step(const PoolOptions& options, const FlatStep& step, const std::vector<StepInput>& inputs) {
  check_options(options);
  const Need peak;
  const Ir traced = trace(step, inputs, {});
  Plan plan = with_prefetch(plan_ir(traced, options, peak), options.prefetch, peak).plan;
  if (!plan.fits() && options.host_budget > 0)
    plan.host_budget_needed = least_host_budget(traced, options, peak);
  return plan;
}

}  // namespace snug::detail
