#pragma once

#include "loop/loop.h"

namespace snug::reference {

/// Runs a loop whose operands are on the host. Each instruction is computed in double, int64 or complex
/// double, and then rounded to its dtype. Throws IndexError for a bad index.
void interpret(loop::Loop loop);

}  // namespace snug::reference
