#pragma once

#include "attention/problem.h"

// Attention by the project's own kernels, which take any problem and always repeat bit for bit.

namespace snug::attend {

int64_t tiled_workspace(const Problem& problem);
std::unique_ptr<Launch> prepare_tiled(const Problem& problem, const Target& target);

}  // namespace snug::attend
