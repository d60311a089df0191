#pragma once

#include "conv/problem.h"

// Which epilogues a convolution takes, and how they run beside cuDNN.

namespace snug::conv {

/// Whether a kernel that walks the result in its own order moves the operands as well as a loop would.
bool suits_epilogue(const Problem& problem, const loop::Fused& fused);

/// What cuDNN's precompiled engines can do to a result: add these inputs of the node, and then a ReLU.
struct LibraryEpilogue {
  std::optional<size_t> residual, bias;
  bool relu = false;

  /// Empty if the epilogue does anything else.
  static std::optional<LibraryEpilogue> of(const loop::Fused& fused);
};

/// The epilogue as a kernel of its own, on a result that lies in the node's output already. It takes the
/// node's addresses. That output must have the result's dtype, and overlap no input.
std::unique_ptr<Launch> prepare_in_place(const loop::Fused& fused, const Target& target);

}  // namespace snug::conv
