#pragma once

#include "ir/brackets.h"
#include "planner/draft.h"

// While a step is optimised and made to fit, a loop or a branch is one node, whose workspace is its body's
// arena.

namespace snug::detail {

/// A body as it was recorded.
struct Body {
  uint64_t trace = 0;
  std::vector<Node> nodes;
  /// Tensors that a loop walks along their first axes, and the formals for their slices.
  Tensors stacks;
  Tensors slices;
  /// Writes to this many of the first slices may keep their old values.
  size_t updatable = 0;
};

/// One node for the body, which goes through `optimize` once. A fixed count is given as `counted`.
Node nested_node(std::string name, Repetition repetition, const Tensor& flag, Body body,
                 const std::function<Ir(Ir)>& optimize);

/// A loop that is always recorded unrolled. The body is optimised already, and its inputs stand for a slice
/// of each of the `stacks`, and then for the `captures`.
Node unrolled_node(std::string name, int64_t count, Ir body, const Tensors& stacks, const Tensors& captures,
                   SourceLine line);

/// Lets a loop fill a stack over one that it reads for the last time.
Ir with_stacks_in_place(Ir ir);

/// Puts a copy of the body in the list for each iteration of a short `scan`, such as one over a model's
/// layers, or over an image's bands. Its slices can then be streamed from host memory.
Ir with_short_scans_unrolled(Ir ir, Appearances& appearances);

/// Puts the nodes of each body in the list, between brackets.
Ir with_bodies_inline(Ir ir, Appearances& appearances);

}  // namespace snug::detail
