#pragma once

#include <snug/tensor.h>

namespace snug::detail {

/// A view of only the elements of `t` that are printed, so that a huge tensor is never copied whole.
Tensor printed_elements(const Tensor& t);

/// The text of a tensor of `spec`, given its printed elements, contiguous on the host.
std::string format_elements(const void* elements, const Spec& spec);

}  // namespace snug::detail
