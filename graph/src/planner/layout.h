#pragma once

#include "planner/planner.h"

namespace snug::detail {

/// Lists the buffers of the nodes as they stand, and places them. Their specs are left open.
PlannedStep lay_out(Ir ir, const WorkspaceLimits& limits);

}  // namespace snug::detail
