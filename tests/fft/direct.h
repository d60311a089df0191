#pragma once

#include <snug/fft.h>

#include <complex>
#include <vector>

// Transforms and convolutions straight from their definitions, to check the reference by.

namespace snug::test {

/// A dense array on the host.
struct Dense {
  Shape shape;
  std::vector<std::complex<double>> values;

  static Dense of(const Tensor& t);
  /// As f64, or as c64.
  Tensor real() const;
  Tensor complex() const;
};

/// The unscaled transform of length `n` along one axis. `sign` is that of the exponent.
Dense direct_transform(const Dense& x, int64_t axis, int64_t n, int sign);

/// Over all the axes of two arrays of one rank.
Dense direct_convolution(const Dense& signal, const Dense& kernel, ConvMode mode);

}  // namespace snug::test
