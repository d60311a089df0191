#pragma once

#include <snug/tensor.h>

namespace snug::indexing {

/// The gradient for `t` of `take_along_axis(t, indices, axis)`, which reads no values of `t`. The axis is not
/// negative.
Tensor take_along_axis_gradient(const Tensor& t, const Tensor& indices, const Tensor& grad, int64_t axis);

}  // namespace snug::indexing
