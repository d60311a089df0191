#include "vision/memory_order.h"

#include <snug/views.h>

#include <algorithm>

namespace snug::vision {

bool has_channels_last(const Tensor& x, int64_t axis) {
  const int64_t between_channels = std::abs(x.strides()[axis]);
  int64_t last = x.ndim() - 1;
  while (last > axis && x.shape(last) == 1) --last;
  return x.shape(axis) > 1 && between_channels != 0 && between_channels < std::abs(x.strides()[last]);
}

Order image_order(const Tensor& x, int64_t axis) {
  Order order = Axes().resolve(x.ndim(), {});
  if (has_channels_last(x, axis)) std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

Tensor unpermute(const Tensor& t, const Order& order) {
  Order inverse(order.size());
  for (int64_t i = 0; i < t.ndim(); ++i) inverse[order[i]] = i;
  return permute(t, inverse);
}

Tensor empty_in_order(const Shape& shape, const Order& order, DType dtype, Device device) {
  Shape stored;
  for (const int64_t axis : order) stored.push_back(shape[axis]);
  return unpermute(empty(stored, dtype, device), order);
}

}  // namespace snug::vision
