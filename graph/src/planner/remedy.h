#pragma once

#include <snug/pool.h>

namespace snug::detail {

/// `error` with the largest leading dimension at which `fits`, and with both remedies in its message. The
/// dimension is that of the first input, and of the others that share it.
OverBudget with_remedies(const OverBudget& error, const std::vector<StepInput>& inputs,
                         const std::function<bool(const std::vector<StepInput>&)>& fits);

}  // namespace snug::detail
