// Ops that place their operands in a larger result. Each part is an ordinary write, which fuses with whatever
// computes the part.

#include <snug/create.h>
#include <snug/index.h>
#include <snug/pointwise.h>
#include <snug/views.h>

#include "core/tracer.h"

namespace snug {
namespace {

/// For each element of the last two axes, how far it is to the right of the main diagonal.
Tensor diagonal_numbers(const Tensor& t, std::string_view op) {
  if (t.ndim() < 2)
    throw ShapeError(fmt::format("{}: {} has fewer than two axes", op, format_shape(t.shape())));
  return arange(t.shape(-1), t.device()) - expand_dims(arange(t.shape(-2), t.device()), 1);
}

}  // namespace

Tensor concat(const std::vector<Tensor>& tensors, int64_t axis, CallSite /*site*/) {
  if (tensors.empty()) throw ShapeError("concat: there are no tensors");
  Spec joined = tensors[0].spec();
  axis = normalize_axis(axis, std::ssize(joined.shape), "concat");
  joined.shape[axis] = 0;
  Shape sizes;
  for (const Tensor& t : tensors) {
    Shape expected = joined.shape;
    if (t.ndim() == std::ssize(expected)) expected[axis] = t.shape(axis);
    if (t.shape() != expected) {
      throw ShapeError(fmt::format("concat: {} and {} differ on an axis other than {}",
                                   format_shape(tensors[0].shape()), format_shape(t.shape()), axis));
    }
    sizes.push_back(t.shape(axis));
    joined.shape[axis] = checked_add(joined.shape[axis], t.shape(axis));
    joined.dtype = promote(joined.dtype, t.dtype());
  }

  const auto forward = [&] {
    Tensor result = empty(joined.shape, joined.dtype, common_device(tensors, "concat"));
    const std::vector<Tensor> parts = split(result, sizes, axis);
    for (size_t i = 0; i < parts.size(); ++i) parts[i].assign(tensors[i]);
    return result;
  };
  return detail::differentiable(tensors, forward,
                                [sizes, axis](const Backward& b) { return split(b.grads[0], sizes, axis); });
}

Tensor stack(const std::vector<Tensor>& tensors, int64_t axis, CallSite /*site*/) {
  std::vector<Tensor> expanded;
  expanded.reserve(tensors.size());
  for (const Tensor& t : tensors) expanded.push_back(expand_dims(t, axis));
  return concat(expanded, axis);
}

Tensor tril(const Arg& t, int64_t diagonal) {
  return where(diagonal_numbers(t, "tril") <= diagonal, t, false);
}
Tensor triu(const Arg& t, int64_t diagonal) {
  return where(diagonal_numbers(t, "triu") >= diagonal, t, false);
}

}  // namespace snug
