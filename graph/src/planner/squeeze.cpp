#include "planner/squeeze.h"

#include <utility>

#include "passes/passes.h"
#include "planner/collectives.h"
#include "planner/nested.h"

namespace snug::detail {
namespace {

// Rounds of tiling and recomputing. Each lowers the highest peak, and later ones rarely find another.
constexpr int most_rounds = 6;
// A round of recomputing alone that saves less than this share is the last.
constexpr double least_gain = 0.01;
// Each tile of one region is a peak of its own, so a step of this many nodes gets no tiles inside its tiles.
constexpr size_t most_nodes_to_retile = 20'000;

}  // namespace

int64_t largest_of(const WorkspaceLimits& limits) { return std::max({limits.gemm, limits.fft, limits.conv}); }

Draft with_workspaces_under(Draft draft, int64_t cap) {
  WorkspaceLimits& limits = draft.limits;
  const WorkspaceLimits smaller{std::min(limits.gemm, cap), std::min(limits.fft, cap),
                                std::min(limits.conv, cap)};
  const auto shrinks = [&](const Node& node) {
    return node.op->workspace(node, smaller) < node.op->workspace(node, limits);
  };
  if (std::ranges::any_of(draft.ir.nodes, shrinks)) {
    draft.measures.push_back({Measure::Kind::shrink_workspaces,
                              fmt::format("Limits each library call's workspace to {}.", format_bytes(cap))});
  }
  limits = smaller;
  return draft;
}

int64_t estimate_of(const Draft& draft) {
  const Usage usage(draft.ir, draft.limits);
  return most_live_bytes(usage.steps(), usage.bytes());
}

Draft squeezed(Draft draft, int64_t target, double tile_price) {
  int64_t estimate = estimate_of(draft);
  for (int round = 0; round < most_rounds && estimate > target; ++round) {
    Draft next = draft;
    const bool may_tile = tile_price > 0 && (round == 0 || draft.ir.nodes.size() < most_nodes_to_retile);
    const bool has_tiled = may_tile && tile(next, target, tile_price);
    if (!recompute(next, target) && !has_tiled) break;
    const int64_t before = std::exchange(estimate, estimate_of(next));
    if (estimate > before) break;
    draft = std::move(next);
    if (!has_tiled && before - estimate < share_of(before, least_gain)) break;
  }
  return draft;
}

Ir joined(const Draft& draft, const PoolOptions& options, bool packs) {
  Ir ir = options.optimize ? with_stacks_in_place(join_loops(draft.ir, packs)) : draft.ir;
  return stage_collectives(without_barriers(std::move(ir)), *draft.appearances);
}

PlannedStep placed(Ir ir, const Draft& draft) {
  PlannedStep step = lay_out(with_bodies_inline(std::move(ir), *draft.appearances), draft.limits);
  step.plan.measures = draft.measures;
  return step;
}

}  // namespace snug::detail
