#pragma once

#include <snug/tensor.h>

namespace snug::nn {

/// Uniform within one over the square root of the `inputs` that each output of the layer has.
Tensor initial_weights(const Shape& shape, int64_t inputs, DType dtype);

}  // namespace snug::nn
