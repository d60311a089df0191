#pragma once

#include <snug/matmul.h>
#include <snug/views.h>

// The products and norms of the array API standard's `linalg`. A matrix is the last two axes of a tensor, and
// other axes broadcast. A shape that does not fit throws ShapeError.

namespace snug::linalg {

using snug::matmul;  // NOLINT(misc-unused-using-decls)

/// These two give views. Diagonal 0 is the main one, and 1 the next above it.
Tensor matrix_transpose(const Arg& x);
Tensor diagonal(const Arg& x, int64_t offset = 0);
/// The sum of that diagonal.
Tensor trace(const Arg& x, int64_t offset = 0);

/// Of two vectors.
Tensor outer(const Arg& a, const Tensor& b);
/// The sum of `conj(a) * b` along an axis, which counts from the back.
Tensor vecdot(const Arg& a, const Tensor& b, int64_t axis = -1);
/// Along an axis of size 3, which counts from the back.
Tensor cross(const Arg& a, const Tensor& b, int64_t axis = -1);
/// Sums over the last `count` axes of `a` and the first of `b`, or over the given pairs of axes. The result
/// has the other axes of `a`, and then those of `b`.
Tensor tensordot(const Arg& a, const Tensor& b, int64_t count = 2);
Tensor tensordot(const Arg& a, const Tensor& b, const Axes& of_a, const Axes& of_b);

/// `sum(abs(x)^order)^(1 / order)`, computed in f32 at least. An infinite order gives the largest or the
/// smallest magnitude, and 0 counts the elements that are not 0. At a norm of 0 the gradient is 0.
Tensor vector_norm(const Arg& x, const Axes& axes = {}, bool keepdims = false, double order = 2);

}  // namespace snug::linalg
