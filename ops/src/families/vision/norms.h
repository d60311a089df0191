#pragma once

#include <snug/tensor.h>

namespace snug::vision {

/// Each tensor is (channels,), or undefined.
struct Norm {
  Tensor running_mean, running_var, weight, bias;
  /// If not, it reads the running statistics.
  bool uses_input = true;
  /// A number, or a 0-d tensor.
  Operand momentum = 0;
  double eps;
};

/// As nn::batch_norm, for a momentum that may change from one replay to the next.
Tensor batch_norm(const Tensor& x, const Norm& norm);

}  // namespace snug::vision
