#pragma once

#include <functional>
#include <string>

#include "loop/loop.h"

// The pieces of source that generated kernels are made of. Hand-written kernels use them too, for their
// strides and for the elementwise ops fused into them. Programs need `#include "codegen/kernels/math.cuh"`.

namespace snug::codegen {

/// The offset, in elements, of the row-major position `index` of `shape`. `index` is an expression of an
/// unsigned type. The result is an i64 if `wide`, and otherwise an i32, in which case the caller has proved
/// that it fits. If there is `number`, it gives an i64 expression in place of each size and stride.
std::string offset_expression(const Shape& shape, const Strides& strides, std::string_view index,
                              bool wide = true, const std::function<std::string(int64_t)>& number = {});

/// The map's boundary rule, on a `position` that is shifted and divided already. `size` is an expression for
/// its size, so that a kernel may serve other sizes too.
std::string boundary_expression(const loop::IndexMap& map, std::string_view position, std::string_view size);

/// The value of a `cast` or an `apply`, given the names of the values that it uses.
std::string value_expression(const loop::Program& program, int id,
                             const std::function<std::string(int)>& value);

/// Statements that define the value of each instruction `i` as `v<i>`, for a program with no gather or
/// reduction. `input` gives an expression of an input's own dtype. An immediate input's address is on the
/// host.
std::string elementwise_statements(const loop::Program& program,
                                   const std::function<std::string(int)>& input);

}  // namespace snug::codegen
