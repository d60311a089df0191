#pragma once

#include <snug/tensor.h>

#include <utility>
#include <vector>

// Indices are of any integer dtype, and a negative one counts from the end. One that is out of range throws
// IndexError: at once on the CPU, and at the next wait on a GPU, where nothing outside the tensor is touched.

namespace snug {

/// The slices of `t` at `indices`, whose axes take the place of `axis`.
Tensor take(const Arg& t, const Tensor& indices, int64_t axis = 0);
/// One element of `t` for each index. `indices` has the rank of `t`, and they broadcast on the other axes.
Tensor take_along_axis(const Arg& t, const Tensor& indices, int64_t axis = -1);

/// Writes `values`, broadcast to the shape of `take(t, indices, axis)`, into those slices of `t`, and returns
/// `t`. Where an index repeats, the last value stays.
Tensor index_put(const Arg& t, const Tensor& indices, const Operand& values, int64_t axis = 0);
/// As index_put, but adds. Every value of a repeated index is added.
Tensor scatter_add(const Arg& t, const Tensor& indices, const Operand& values, int64_t axis = 0);

/// Joins tensors along an axis that they have, in their promoted dtype.
Tensor concat(const std::vector<Tensor>& tensors, int64_t axis = 0, CallSite = {});
/// Joins tensors of one shape along a new axis.
Tensor stack(const std::vector<Tensor>& tensors, int64_t axis = 0, CallSite = {});
/// Adds {before, after} elements of `value` to each of the last `widths.size()` axes, in their order.
Tensor pad(const Arg& t, const std::vector<std::pair<int64_t, int64_t>>& widths, Scalar value = 0);

/// Zeros above, or below, a diagonal of the last two axes. Diagonal 0 is the main one, and 1 the next above
/// it.
Tensor tril(const Arg& t, int64_t diagonal = 0);
Tensor triu(const Arg& t, int64_t diagonal = 0);

}  // namespace snug
