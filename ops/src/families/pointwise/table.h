#pragma once

#include "loop/row.h"

namespace snug::pointwise {

/// The names of users' rows start with this, so that no row of snug's, now or later, takes one of them.
inline constexpr std::string_view user_prefix = "PointwiseOp ";
/// Null if there is none. Thread-safe.
const Row* find_user_row(std::string_view name);

/// What the operands are promoted to. Throws TypeError if the op does not take that.
DType operand_dtype(const Row& op, const std::vector<Operand>& operands);

/// Promotes and broadcasts the operands, and runs the op. If `into` is defined, the result is written there.
Tensor apply(std::string_view name, const std::vector<Operand>& operands, const Tensor& into = {});

/// A number as a 0-d tensor for a generated kernel that works on `dtype`. Throws TypeError if it does not
/// fit.
Tensor immediate_for(Scalar value, DType dtype, Device device, std::string_view op);

}  // namespace snug::pointwise
