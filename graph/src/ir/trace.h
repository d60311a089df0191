#pragma once

#include <snug/step.h>

#include "ir/ir.h"

namespace snug::detail {

/// What may be assumed of an input's address. It is enough for the widest access.
inline constexpr int64_t input_alignment = 16;

/// Calls `step` on symbolic inputs and records its ops, which must all be on `device`. Without a device, as
/// for a plan, they may be anywhere. If a traced tensor escapes, `step` is called once or twice more, to see
/// whether it keeps state in that way. Throws CaptureError.
Ir trace(const FlatStep& step, const std::vector<StepInput>& inputs, std::optional<Device> device);

}  // namespace snug::detail
