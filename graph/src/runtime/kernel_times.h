#pragma once

#include "runtime/kernels.h"

namespace snug::detail {

/// Runs the kernels once on a GPU, after the work on `stream`, waits, and returns the seconds of each.
std::vector<double> time_on_gpu(const std::vector<PreparedKernel>& kernels, const Bases& bases,
                                const Stream& stream);

/// In bytes per second, from the memory's clock and the width of its bus.
double rated_bandwidth(Device gpu);

}  // namespace snug::detail
