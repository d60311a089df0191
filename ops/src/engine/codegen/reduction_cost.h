#pragma once

#include "loop/loop.h"

namespace snug::codegen {

/// Whether one loop is expected to take no longer than the two that it was made of. It may not if its rows
/// are too long to stay on the chip, as each pass then reads again the inputs of all that it needs.
bool beats_its_parts(const loop::Loop& fused, const loop::Loop& first, const loop::Loop& second);

}  // namespace snug::codegen
