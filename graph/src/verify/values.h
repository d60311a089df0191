#pragma once

#include <snug/tensor.h>

#include <span>

namespace snug::detail {

/// The same values on the CPU, in memory of their own, with the same strides wherever that costs little. An
/// immediate or an iota tensor is returned as it is.
Tensor host_copy(const Tensor& t);

/// The elements in row-major order, with complex numbers as pairs of parts.
std::vector<double> numbers(const Tensor& t);

// How large such numbers typically are. Those that are not finite do not count.

double root_mean_square(std::span<const double> values);

/// The root mean square, unless that is set by values far above the others: if a share p of the values other
/// than 0 is below some size, it is at most that size over p. So it is near the root mean square of a bell
/// curve, and near the size of the scores in a matrix that is half masked with -1e9.
double robust_scale(std::span<const double> values);

}  // namespace snug::detail
