#pragma once

#include <snug/pool.h>

#include "planner/planner.h"

namespace snug::detail {

using Retrace = std::function<Ir(const std::vector<StepInput>&)>;

/// `error` with the largest leading dimension at which the step fits, and with both remedies in its message.
/// The dimension is that of the first input, and of the others that share it.
OverBudget with_remedies(const OverBudget& error, const std::vector<StepInput>& inputs,
                         const Retrace& retrace, const PoolOptions& options, const Need& need);

}  // namespace snug::detail
