#pragma once

#include <snug/tensor.h>

#include <string_view>

namespace snug::reference {

/// Writes or adds `values` (indices' axes..., slice...) to the slices of `target` (bound, slice...). A slice
/// has one axis at least. Throws IndexError, naming `op`, before it writes anything.
void scatter(const Tensor& target, const Tensor& indices, const Tensor& values, bool adds,
             std::string_view op);

/// Along the last axis. An output may be undefined, or shorter there than `in`, and then gets the first ones.
void sort(const Tensor& in, const Tensor& values, const Tensor& indices, bool descending);

}  // namespace snug::reference
