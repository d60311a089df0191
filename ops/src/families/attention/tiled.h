#pragma once

#include "attention/mask.h"
#include "attention/problem.h"

// Attention by the project's own kernels, which take any problem and always repeat bit for bit.

namespace snug::attend {

int64_t tiled_workspace(const Problem& problem);
/// `mask` is how to get the problem's mask, if it has one.
std::unique_ptr<Launch> prepare_tiled(const Problem& problem, const Target& target,
                                      const std::optional<Mask>& mask = {});
/// cuDNN's launch. In the backward pass a kernel follows it, which redoes the heads that have very large
/// scores.
std::unique_ptr<Launch> with_repair(std::unique_ptr<Launch> fused, const Problem& problem,
                                    const Target& target);

}  // namespace snug::attend
