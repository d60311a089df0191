#pragma once

#include <snug/tensor.h>

#include <cstddef>

#include "core/host_convert.h"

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

/// A line is a run along the last axis. Lines are numbered in row-major order.
inline int64_t line_count(const Tensor& t) { return t.size() == 0 ? 0 : t.size() / t.shape(-1); }

template <class Wide>
void load_line(const Tensor& t, int64_t line, Wide* to) {
  detail::load_elements(address_of(t, t.ndim() - 1, line), t.dtype(), t.strides().back(), t.shape(-1), to);
}

template <class Wide>
void store_line(const Tensor& t, int64_t line, const Wide* from) {
  detail::store_elements(from, t.shape(-1), address_of(t, t.ndim() - 1, line), t.dtype(), t.strides().back());
}

}  // namespace snug::reference
