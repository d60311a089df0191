#pragma once

#include <snug/pointwise.h>

// The weight of a sample at a distance from the point that is interpolated.

namespace snug::vision {

inline Tensor tent(const Tensor& distance) { return maximum(1 - abs(distance), 0); }

/// Keys' cubic, whose slope at a distance of 1 is `a`.
inline Tensor cubic(const Tensor& distance, double a = -0.75) {
  const Tensor d = minimum(abs(distance), 2);
  return (d - 1) * where(d < 1, ((a + 2) * d - 1) * d - 1, a * square(d - 2));
}

}  // namespace snug::vision
