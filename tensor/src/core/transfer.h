#pragma once

#include <snug/tensor.h>

namespace snug::detail {

/// Copies the bytes of one contiguous tensor to another of the same size, on any two devices that have
/// memory. It is never traced. A copy to the CPU waits, and reports a kernel's bad index.
void transfer(const Tensor& to, const Tensor& from);

}  // namespace snug::detail
