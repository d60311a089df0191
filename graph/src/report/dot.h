#pragma once

#include "planner/planner.h"

namespace snug::detail {

/// Kernels as boxes, the tensors outside the arena as ellipses, and an edge for each read of a write.
std::string to_dot(const PlannedStep& step);

}  // namespace snug::detail
