#pragma once

#include <snug/dtype.h>

namespace snug::gemm {

enum class Activation : uint8_t { none, relu, gelu_tanh };

/// What a GEMM is, apart from its operands.
struct Settings {
  Activation activation = Activation::none;
  bool tf32 = false;
  /// Rules out choosing its algorithm by timing.
  bool deterministic = false;
};

/// The dtype in which a GPU sums the products. Integers wrap, so their sums need only the result's low bits.
inline DType accumulator_dtype(DType a, DType b, DType result) {
  const DType widest = promote(promote(a, b), result);
  if (is_inexact(widest)) return compute_dtype(widest);
  return widest == i64 || widest == boolean ? i64 : i32;
}

}  // namespace snug::gemm
