#pragma once

#include <optional>

#include "planner/draft.h"

// The ways to make a step need less memory. Each adds what it did to the draft's measures, and says whether
// it did anything. A `target` is the most bytes that the arena should hold at one time.

namespace snug::detail {

/// A step of up to this many nodes is quick to plan, so more is tried before it is refused.
inline constexpr size_t small_step = 400;

/// Runs the nodes that free memory as early as the data flow allows, such as the update of a weight.
bool reorder(Draft& draft);

/// Drops temporaries that are idle at the peak, and computes them again where they are next read: those that
/// cost the least time for their bytes, and no more than the target needs.
bool recompute(Draft& draft, int64_t target);
/// The same for all that are idle during the node at `position` and have `least_bytes` or more.
bool recompute_across(Draft& draft, size_t position, int64_t least_bytes);

/// Runs the nodes around each peak in tiles, so that the large temporaries among them never exist whole. It
/// spends at most `seconds_per_byte` on the last byte that it saves.
bool tile(Draft& draft, int64_t target, double seconds_per_byte);

}  // namespace snug::detail
