#pragma once

#include <snug/tensor.h>

#include <numeric>

namespace snug::detail {

/// The most neighbours along `axis`, in up to 16 bytes, that a kernel can move as one aligned vector.
inline int64_t vector_width(const Tensor& t, int64_t axis) {
  if (t.strides()[axis] != 1) return 1;
  int64_t width = std::max<int64_t>(std::min<int64_t>(t.alignment(), 16) / itemsize(t.dtype()), 1);
  for (int64_t other = 0; other < t.ndim(); ++other) {
    if (other == axis || t.shape(other) > 1)
      width = std::gcd(width, other == axis ? t.shape(axis) : t.strides()[other]);
  }
  return width;
}

}  // namespace snug::detail
