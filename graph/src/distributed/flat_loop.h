#pragma once

#include "loop/loop.h"

// A loop that walks all of its storages in one order can be done a shard at a time, each by the rank that
// has it. An optimiser's update is one, and so is the norm of a gradient.

namespace snug::detail {

/// Whether it is the same element at every point of a loop.
bool is_uniform(const loop::Access& access);

/// The loop with one axis, if each operand is uniform or moves as `lead` does, which covers its storage. It
/// must be elementwise, or reduce everything to one number in a way that `first_stage` and `second_stage` can
/// split.
std::optional<loop::Loop> flattened(loop::Loop loop, const loop::Access& lead);

/// Of a flat loop that reduces: the loop that stops after its reduction, and stores that in a 0-d `partial`.
loop::Loop first_stage(loop::Loop flat, const Tensor& partial);
/// The loop that finishes the work from each rank's partial result.
loop::Loop second_stage(loop::Loop flat, const Tensor& partials);
DType partial_dtype(const loop::Loop& flat);

}  // namespace snug::detail
