#pragma once

#include "planner/draft.h"
#include "planner/planner.h"

// Planning for steps with collectives. It keeps the order of all other nodes.

namespace snug::detail {

/// Fixes the collectives where they are, and copies what a collective takes from the step's inputs, or gives
/// to its outputs, through a temporary. Those buffers move between replays, on each rank at other times, and
/// NCCL's nodes in a graph cannot follow them.
Ir stage_collectives(Ir ir, Appearances& appearances);

/// The planner's search: the fastest plan within a budget, or else the smallest.
using PlanSearch = std::function<PlannedStep(const Ir& ir, int64_t budget)>;

/// Calls `search` once, and for a step with collectives that is over budget a few times more: to let it
/// gather weights again if nothing else fits, and to leave room for `with_prefetch`. Collectives are still in
/// line.
PlannedStep plan_with_collectives(const Ir& traced, const PoolOptions& options, const Need& need,
                                  const PlanSearch& search);

/// The planned step with its collectives on a second branch, and gathers as far ahead as the budget allows,
/// up to `most`. If there is no room even for one, they stay in line with the other work.
PlannedStep with_prefetch(PlannedStep in_line, int64_t most, const Need& need);

}  // namespace snug::detail
