#pragma once

#include <snug/step.h>

#include "runtime/kernels.h"

namespace snug::detail {

/// Lets the kernels that want to time their alternatives do so. They run on the arena and the outputs, and
/// read the state and the example inputs where they are: no operand is copied. One that has no memory yet, or
/// that must not be overwritten, gets a stand-in if that is small and within `spare_bytes`. Otherwise the
/// kernel is not tuned.
void tune(const PlannedStep& step, const std::vector<PreparedKernel>& kernels, const Bases& bases,
          const std::vector<bool>& has_memory, int64_t spare_bytes, const Stream& stream);

}  // namespace snug::detail
