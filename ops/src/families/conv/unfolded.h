#pragma once

#include "conv/epilogue.h"

// A convolution as a plain product of its patches and its weight (im2col). For few pixels and long sums,
// cuDNN's tiles leave most of the card idle, and cuBLASLt's do not.

namespace snug::conv {

/// Whether it is worth timing: its patches are the image itself, or are smaller than the weight and fit the
/// workspace.
bool suits_unfolding(const Problem& problem, int64_t workspace);

/// It takes the addresses of the node that has those `operands`, which must stand for no memory.
std::unique_ptr<Launch> prepare_unfolded(const Problem& problem, const Operands& operands,
                                         const LibraryEpilogue& epilogue, Target target);

}  // namespace snug::conv
