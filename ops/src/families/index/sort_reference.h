#pragma once

#include <snug/tensor.h>

namespace snug::reference {

/// Along the last axis. `indices` may be shorter there than `in`, and then gets the first ones.
void argsort(const Tensor& in, const Tensor& indices, bool descending);

}  // namespace snug::reference
