#pragma once

#include "conv/epilogue.h"

// A convolution as a plain product and a loop. cuDNN's tiles leave most of the card idle if there are few
// pixels, and are mostly padding if there are few outputs.
//
// With few pixels, the loop first copies out each pixel's patch (im2col). With few outputs, the product gives
// each tap of each output for every pixel, and the loop then adds up a window's taps (kn2row).

namespace snug::conv {

/// Whether one of the two is worth timing, and what lies between its kernels fits the workspace.
bool suits_product(const Problem& problem, int64_t workspace);

/// It takes the addresses of the node that has those `operands`. Each has a storage of its own, which it
/// keeps.
std::unique_ptr<Launch> prepare_as_product(const Problem& problem, const Operands& operands,
                                           const LibraryEpilogue& epilogue, const Target& target);

}  // namespace snug::conv
