#pragma once

#include <snug/tensor.h>

namespace snug::detail {

/// The same values on the CPU, in memory of their own, with the same strides wherever that costs little. An
/// immediate or an iota tensor is returned as it is.
Tensor host_copy(const Tensor& t);

/// The elements in row-major order, with complex numbers as pairs of parts.
std::vector<double> numbers(const Tensor& t);

}  // namespace snug::detail
