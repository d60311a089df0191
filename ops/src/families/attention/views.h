#pragma once

#include <snug/tensor.h>

#include "attention/arguments.cuh"

// How the host fills in the kernels' arguments.

namespace snug::attend {

inline View view_of(const Strides& strides) {
  return {nullptr, strides[0], strides[1], strides[2], strides[3]};
}
inline View view_of(const Tensor& t) { return t.defined() ? view_of(t.strides()) : View{}; }

/// Views past the last address are for operands that are absent.
inline void bind(const std::vector<void*>& addresses, std::initializer_list<View*> views) {
  for (size_t i = 0; i < addresses.size(); ++i) std::data(views)[i]->data = addresses[i];
}

}  // namespace snug::attend
