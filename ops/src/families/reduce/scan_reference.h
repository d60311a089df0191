#pragma once

#include <snug/tensor.h>

namespace snug::reference {

/// The running sums of `in` along its last axis.
void cumsum(const Tensor& in, const Tensor& out);

}  // namespace snug::reference
