#pragma once

#include "ir/ir.h"

namespace snug::detail {

/// Small slices of a node along its parallel axes, each with a reference that costs at most `most_cost` if
/// the axes allow. They lie at both ends, in the middle, and wherever an operand passes 2^31 or 2^32 elements
/// or bytes.
std::vector<Node> sample(const Node& node, double most_cost);

/// Such slices of one tensor, or the tensor itself if it is small.
std::vector<Tensor> sample(const Tensor& t);

}  // namespace snug::detail
