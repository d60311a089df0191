#include <snug/create.h>
#include <snug/index.h>
#include <snug/pointwise.h>
#include <snug/views.h>

#include "core/indexed_rule.h"
#include "core/tracer.h"
#include "index/taken_shape.h"
#include "loop/builder.h"
#include "operand_dtypes.h"

namespace snug {
namespace {

/// `table` is indexed along its last axis; its other axes and `indices` broadcast to `shape`.
Tensor gather(const std::string& name, const Shape& shape, const Tensor& table, const Tensor& indices) {
  detail::require_integers(indices.dtype(), name, "indices");
  Tensor result = empty(shape, table.dtype(), common_device(std::array{table, indices}, name));
  loop::Builder loop(name, shape, result.device());
  loop.store(result, loop.gather(table, loop.load(indices)));
  loop.run();
  return result;
}

/// `t` with `count` axes of size 1 at `axis`.
Tensor with_unit_axes(const Tensor& t, int64_t axis, int64_t count) {
  Shape shape = t.shape();
  shape.insert(shape.begin() + axis, count, 1);
  return reshape(t, shape);
}

}  // namespace

Tensor take(const Arg& t, const Tensor& indices, int64_t axis) {
  axis = normalize_axis(axis, t.ndim(), "take");
  const Shape shape = indexing::taken_shape(t, indices, axis);

  const auto forward = [&] {
    return gather("take", shape, with_unit_axes(moveaxis(t, axis, -1), axis, indices.ndim()),
                  with_unit_axes(indices, indices.ndim(), t.ndim() - axis - 1));
  };
  const auto rule = [axis](const Backward& b) {
    return std::vector<Tensor>{scatter_add(empty_like(b.inputs[0]).assign(0), b.inputs[1], b.grads[0], axis),
                               {}};
  };
  return detail::differentiable({t, indices}, forward, detail::IndexedRule{rule});
}

Tensor take_along_axis(const Arg& t, const Tensor& indices, int64_t axis) {
  axis = normalize_axis(axis, t.ndim(), "take_along_axis");
  if (indices.ndim() != t.ndim()) {
    throw ShapeError(fmt::format("take_along_axis: the indices {} do not have the rank of {}",
                                 format_shape(indices.shape()), format_shape(t.shape())));
  }
  Shape others = t.shape();
  others[axis] = 1;
  const Shape shape = broadcast_shapes(others, indices.shape(), "take_along_axis");

  const auto forward = [&] {
    return gather("take_along_axis", shape, expand_dims(moveaxis(t, axis, -1), axis), indices);
  };
  const auto rule = [axis, others](const Backward& b) {
    const Tensor grad = zeros_like(b.inputs[0]);
    if (grad.size() > 0) {
      // Each index becomes a position in the flattened gradient.
      const Tensor index = b.inputs[1].to(i64);
      const Tensor row_starts =
          Storage::iota(grad.shape(), grad.device()).with_layout({others, grad.strides()});
      const Tensor positions =
          row_starts + where(index < 0, index + grad.shape(axis), index) * grad.strides()[axis];
      scatter_add(flatten(grad), positions, b.grads[0]);
    }
    return std::vector<Tensor>{grad, {}};
  };
  return detail::differentiable({t, indices}, forward, detail::IndexedRule{rule});
}

}  // namespace snug
