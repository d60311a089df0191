#pragma once

#include "planner/cost.h"
#include "runtime/kernels.h"

namespace snug::detail {

/// Runs the kernels once on a GPU, after the work on `stream`, waits, and returns the seconds of each.
std::vector<double> time_on_gpu(const std::vector<PreparedKernel>& kernels, const Bases& bases,
                                const Stream& stream);

/// From its clocks, the width of its bus and its generation.
Ceilings rated_ceilings(Device gpu);

}  // namespace snug::detail
