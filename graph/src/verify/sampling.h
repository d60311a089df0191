#pragma once

#include <functional>

#include "ir/ir.h"

namespace snug::detail {

/// Small slices of a node along `axes`, each of which costs at most `most_cost` if the axes allow. They lie
/// at both ends, in the middle, and wherever an operand passes 2^31 or 2^32 elements or bytes.
std::vector<Operands> sample(const Operands& whole, const std::vector<ParallelAxis>& axes,
                             const std::function<double(const Operands&)>& cost, double most_cost);

/// Such slices of one tensor, or the tensor itself if it is small.
std::vector<Tensor> sample(const Tensor& t);

}  // namespace snug::detail
