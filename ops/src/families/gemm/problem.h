#pragma once

#include <snug/op.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "gemm/settings.h"

namespace snug::gemm {

/// result = activation(left * right + bias + residual).
enum Role : uint8_t { left, right, result, bias, residual };
inline constexpr std::array roles = {left, right, result, bias, residual};

template <class T>
using ByRole = std::array<T, roles.size()>;

/// One axis of a product, with each operand's stride along it: 0 for an operand that lacks the axis.
struct Axis {
  int64_t size = 1;
  ByRole<int64_t> stride{};
};

/// A GEMM in its simplest form. Batch axes are merged with each other, or into the rows or the columns, where
/// strides allow. It is transposed if need be, so that the result is column-major, as in BLAS.
struct Problem {
  struct Matrix {
    DType dtype;
    int64_t alignment;
    /// Its place among the op's inputs, or among its outputs for the result.
    size_t index;
  };

  /// From the operands of a GemmOp.
  Problem(const Operands& operands, const Settings& given);

  Axis m, n, k;
  std::vector<Axis> batch;
  /// The bias and the residual may be absent. If an addend is a vector along `m`, it is the bias.
  ByRole<std::optional<Matrix>> matrices;
  Settings settings;

  bool has(Role role) const { return matrices[role].has_value(); }
  /// For an operand that it has.
  const Matrix& operator[](Role role) const { return matrices[role].value(); }

  /// M, N, K and the batch axes, as `Axes` of kernels/axes.cuh has them.
  std::vector<Axis> axes() const;
  int64_t batch_size() const;
  double multiply_adds() const;
  /// Null for an absent operand.
  ByRole<void*> addresses(const Addresses& at) const;
  /// All that it holds, for errors and as a key.
  std::string str() const;

 private:
  void fold_batch();
  void swap_roles(Role first, Role second);
};

}  // namespace snug::gemm
