#pragma once

#include <snug/tensor.h>

namespace snug::indexing {

/// That of `take(t, indices, axis)`, for an axis that is not negative.
inline Shape taken_shape(const Tensor& t, const Tensor& indices, int64_t axis) {
  Shape shape = t.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return shape;
}

}  // namespace snug::indexing
