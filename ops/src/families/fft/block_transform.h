#pragma once

#include "fft/transform.h"
#include "fusion/heavy_op.h"

// Our own kernel for a transform along one axis. It runs a prologue and an epilogue, needs no workspace, and
// may write over its input.

namespace snug::fourier {

/// Whether it takes that transform of `input`: one whose size has only small factors, and fits in shared
/// memory.
bool suits_blocks(const Transform& transform, const Tensor& input);

std::unique_ptr<Launch> prepare_in_blocks(const Transform& transform, const loop::Fused& fused,
                                          const Target& target);

}  // namespace snug::fourier
