#pragma once

#include <array>
#include <cmath>

#include "planner/draft.h"
#include "planner/planner.h"

// The steps that the searches for a plan have in common.

namespace snug::detail {

/// What tiles may cost, in seconds for a byte: nothing, about what computing a value again does, and any.
inline constexpr std::array tile_prices = {0.0, 2e-6 / 1_MiB, HUGE_VAL};
/// A step that is squeezed gives each workspace this share of its room: enough for the libraries' usual
/// algorithms, and little to win back by recomputing.
inline constexpr double workspace_share = 1.0 / 16;

int64_t largest_of(const WorkspaceLimits& limits);
Draft with_workspaces_under(Draft draft, int64_t cap);

/// Its arena, before loops are joined and buffers placed.
int64_t estimate_of(const Draft& draft);
/// Tiles and recomputes in turn, until the estimate meets the target or stops falling.
Draft squeezed(Draft draft, int64_t target, double tile_price);

/// The draft after the remaining passes. Each loop or branch is still one node.
Ir joined(const Draft& draft, const PoolOptions& options, bool packs);
/// Places the buffers of `ir`, which comes from that.
PlannedStep placed(Ir ir, const Draft& draft);

}  // namespace snug::detail
