// Values are gathered by their sorted positions, which fuses with what reads them and gives the gradient.

#include <snug/index.h>
#include <snug/sort.h>
#include <snug/views.h>

#include "core/tracer.h"
#include "index/sort_op.h"

namespace snug {
namespace {

Tensor first_positions(std::string_view name, const Tensor& t, int64_t axis, bool descending,
                       std::optional<int64_t> count = {}) {
  axis = normalize_axis(axis, t.ndim(), name);
  if (t.dtype() == c64) throw TypeError(fmt::format("{}: c64 has no order", name));
  Shape shape = t.shape();
  if (count && (*count < 0 || *count > shape[axis])) {
    throw ShapeError(fmt::format("{}: cannot take {} elements along axis {} of {}", name, *count, axis,
                                 format_shape(shape)));
  }
  shape[axis] = count.value_or(shape[axis]);
  const auto forward = [&] {
    Tensor indices = empty(shape, i64, t.device());
    run(indexing::argsort_op(descending), {moveaxis(t, axis, -1)}, {moveaxis(indices, axis, -1)});
    return indices;
  };
  return detail::differentiable({}, forward, [](const Backward&) { return std::vector<Tensor>{}; });
}

}  // namespace

Tensor argsort(const Arg& t, int64_t axis, bool descending) {
  return first_positions("argsort", t, axis, descending);
}

Tensor sort(const Arg& t, int64_t axis, bool descending) {
  return take_along_axis(t, first_positions("sort", t, axis, descending), axis);
}

std::pair<Tensor, Tensor> top_k(const Arg& t, int64_t k, int64_t axis, bool largest) {
  const Tensor indices = first_positions("top_k", t, axis, largest, k);
  return {take_along_axis(t, indices, axis), indices};
}

}  // namespace snug
