#pragma once

#include "conv/problem.h"

// Convolution by the project's own kernels, which are compiled for the problem's shapes with its epilogue
// spliced in. They take any problem in any workspace, and always repeat bit for bit.

namespace snug::conv {

/// What they can put to use, up to `limit`.
int64_t generated_workspace(const Problem& problem, int64_t limit);
KernelEstimate generated_estimate(const Problem& problem);
std::unique_ptr<Launch> prepare_generated(const Settings& settings, const loop::Fused& fused,
                                          const Target& target);

}  // namespace snug::conv
