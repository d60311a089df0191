#pragma once

#include <snug/tensor.h>

namespace snug::detail {

/// Booleans from the generator's packed bits, each false with `probability`, which is from 0 to 1.
Tensor dropout_mask(const Shape& shape, double probability, Device device);

}  // namespace snug::detail
