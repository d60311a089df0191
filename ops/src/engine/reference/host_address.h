#pragma once

#include <snug/tensor.h>

#include <cstddef>

namespace snug::reference {

/// The address of the row-major position `index` among the first `axes` axes of a tensor on the host.
inline std::byte* address_of(const Tensor& t, int64_t axes, int64_t index) {
  int64_t offset = 0;
  for (int64_t axis = axes - 1; axis >= 0; --axis) {
    offset += index % t.shape()[axis] * t.strides()[axis];
    index /= t.shape()[axis];
  }
  return static_cast<std::byte*>(t.data()) + offset * itemsize(t.dtype());
}

}  // namespace snug::reference
