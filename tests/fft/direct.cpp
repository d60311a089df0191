#include "direct.h"

#include <numbers>

namespace snug::test {
namespace {

Shape index_at(int64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) index[axis] = position % shape[axis];
  return index;
}

/// -1 if it is outside.
int64_t position_of(const Shape& index, const Shape& shape) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (index[axis] < 0 || index[axis] >= shape[axis]) return -1;
    position = position * shape[axis] + index[axis];
  }
  return position;
}

}  // namespace

Dense Dense::of(const Tensor& t) {
  if (t.dtype() == c64) return {t.shape(), t.to_vector<std::complex<double>>()};
  const std::vector<double> reals = t.to_vector<double>();
  return {t.shape(), {reals.begin(), reals.end()}};
}

Tensor Dense::real() const {
  std::vector<double> reals;
  reals.reserve(values.size());
  for (const std::complex<double> value : values) reals.push_back(value.real());
  return from_vector(reals, shape, Device::cpu());
}

Tensor Dense::complex() const {
  return from_vector(std::vector<std::complex<float>>(values.begin(), values.end()), shape, Device::cpu());
}

Dense direct_transform(const Dense& x, int64_t axis, int64_t n, int sign) {
  Dense y{x.shape};
  y.shape[axis] = n;
  y.values.resize(element_count(y.shape));
  for (int64_t out = 0; out < std::ssize(y.values); ++out) {
    Shape index = index_at(out, y.shape);
    const int64_t frequency = index[axis];
    for (index[axis] = 0; index[axis] < std::min(n, x.shape[axis]); ++index[axis]) {
      const double turns = static_cast<double>(frequency * index[axis] % n) / static_cast<double>(n);
      y.values[out] +=
          x.values[position_of(index, x.shape)] * std::polar(1.0, sign * 2 * std::numbers::pi * turns);
    }
  }
  return y;
}

Dense direct_convolution(const Dense& signal, const Dense& kernel, ConvMode mode) {
  Dense y{signal.shape};
  Shape dropped(y.shape.size());
  for (size_t axis = 0; axis < y.shape.size(); ++axis) {
    const int64_t full = signal.shape[axis] + kernel.shape[axis] - 1;
    if (mode == ConvMode::full) y.shape[axis] = full;
    if (mode == ConvMode::valid) y.shape[axis] = std::abs(signal.shape[axis] - kernel.shape[axis]) + 1;
    if (mode == ConvMode::same || mode == ConvMode::valid) dropped[axis] = (full - y.shape[axis]) / 2;
  }
  y.values.resize(element_count(y.shape));
  for (int64_t i = 0; i < std::ssize(signal.values); ++i) {
    const Shape sample = index_at(i, signal.shape);
    for (int64_t j = 0; j < std::ssize(kernel.values); ++j) {
      Shape index = index_at(j, kernel.shape);
      for (size_t axis = 0; axis < index.size(); ++axis) {
        index[axis] += sample[axis] - dropped[axis];
        if (mode == ConvMode::circular) index[axis] %= y.shape[axis];
      }
      const int64_t out = position_of(index, y.shape);
      if (out >= 0) y.values[out] += signal.values[i] * kernel.values[j];
    }
  }
  return y;
}

}  // namespace snug::test
