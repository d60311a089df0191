#pragma once

#include <nlohmann/json.hpp>

#include "sweep/grid.h"

// snug's side of a cell, on the default device. Each throws Error.

namespace bench::sweep {

/// Captures it with no inputs and no tuning, which leaves its kernels in the disk cache.
void compile(const Cell& cell);

/// What torch_side.py needs to make the same inputs, the plan, samples of the result, and the timings. On
/// meta tensors there are only the first two.
nlohmann::json measure(const Cell& cell);

/// Checks it against the reference, for a result that PyTorch cannot confirm.
void verify(const Cell& cell);

}  // namespace bench::sweep
