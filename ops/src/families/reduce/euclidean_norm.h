#pragma once

#include <snug/tensor.h>

namespace snug::detail {

/// Of real numbers, in one pass. Below f64 no square overflows or vanishes. At 0 its gradient is 0.
Tensor euclidean_norm(const Tensor& t, const Axes& axes, bool keepdims);

}  // namespace snug::detail
