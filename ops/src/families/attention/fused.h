#pragma once

#include "attention/problem.h"

// Attention by cuDNN's fused kernels.

namespace snug::attend {

/// Whether they take such a problem on some GPU. Like a plan, it depends on neither the card nor the build.
bool suits_cudnn(const Problem& problem);
/// False where that version of cuDNN, such as 91400, would take the problem and is known to get it wrong.
bool is_cudnn_right(const Problem& problem, int sm, size_t version);
/// A bound on what they need for a problem that suits them.
int64_t cudnn_workspace(const Problem& problem);
/// Null if this card, this build or this version of cuDNN has no kernel for the problem.
std::unique_ptr<Launch> prepare_cudnn(const Problem& problem, const Target& target);

}  // namespace snug::attend
