#pragma once

#include "codegen/plane.h"

namespace snug::codegen {

/// The scratch bytes for the partial results of long reductions. It does not depend on the GPU.
int64_t workspace_for(const std::vector<loop::Loop>& loops, Sizes sizes = Sizes::fixed);

/// Generates and compiles kernels for independent loops, which share launches where they can. The launch
/// takes the inputs of all the loops in order, and likewise their outputs.
std::unique_ptr<Launch> prepare(const std::vector<loop::Loop>& loops, const Target& target,
                                Sizes sizes = Sizes::fixed);

inline constexpr size_t most_prefetches = 12;

/// The same, with a further input for each of `prefetched`: so many bytes that it starts to bring into L2,
/// for later kernels. Their addresses and sizes are multiples of 16.
std::unique_ptr<Launch> prepare_prefetching(const loop::Loop& loop, const std::vector<int64_t>& prefetched,
                                            const Target& target);

}  // namespace snug::codegen
