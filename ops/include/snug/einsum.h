#pragma once

#include <snug/matmul.h>

#include <string_view>
#include <vector>

namespace snug {

/// NumPy's `einsum`, such as "bhqd,bhkd->bhqk". A letter names an axis, "..." stands for up to 12 axes that
/// broadcast, and a letter that repeats in one operand takes a diagonal. Without "->", the result has the
/// letters that appear once, in ASCII order. An axis of size 1 broadcasts.
///
/// Operands are contracted in pairs, by `matmul`, in the order that takes the least arithmetic. The result
/// has their promoted dtype and any strides, and is a view if there is nothing to compute. Partial results
/// have that dtype too, so give f16 operands an `options.dtype` of f32 if those may overflow. Throws Error
/// for a malformed equation, and ShapeError if the operands do not fit it.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands,
              const MatmulOptions& options = {}, CallSite = {});

}  // namespace snug
