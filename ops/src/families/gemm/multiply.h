#pragma once

#include <snug/tensor.h>

namespace snug::gemm {

struct MultiplyOptions {
  /// Adds the product to what the output holds.
  bool accumulate = false;
  bool tf32 = false;
};

/// Writes the product of `a` (..., m, k) and `b` (..., k, n) to `out` (..., m, n), to whose batch axes theirs
/// broadcast. `out` may be any view, and f32 when the operands are f16 or bf16. It has no gradient, as it is
/// for ops that bring their own rule.
void multiply_into(const Tensor& out, const Tensor& a, const Tensor& b, const MultiplyOptions& options = {});

}  // namespace snug::gemm
