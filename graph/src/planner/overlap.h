#pragma once

#include "planner/draft.h"

// Passes for steps with collectives. They keep the order of all other nodes.

namespace snug::detail {

/// Lets the planner gather a weight once more, in order to compute a product with it again. Nothing if there
/// is no such gather.
std::optional<Ir> with_free_gathers(Ir ir);

/// Fixes the collectives where they are, and copies what a collective takes from the step's inputs, or gives
/// to its outputs, through a temporary. Those buffers move between replays, on each rank at other times, and
/// NCCL's nodes in a graph cannot follow them.
Ir stage_collectives(Ir ir, Appearances& appearances);

/// Moves the collectives to a second branch. Each is split into a start and a wait that both touch its
/// buffers, so their lifetimes cover all that runs beside it. A gather starts where the one `depth` before it
/// is needed. A reduction starts where it was, and is waited for a few reductions later.
Ir overlap_collectives(Ir ir, int64_t depth);

}  // namespace snug::detail
