#include <snug/bytes.h>
#include <snug/views.h>

#include <algorithm>
#include <numeric>

#include "backend/index_fault.h"
#include "core/host_memory.h"

namespace snug {
namespace {

/// `shape` with its -1, if it has one, replaced so that it has `count` elements.
Shape infer_size(Shape shape, int64_t count, const Tensor& t, std::string_view op) {
  const Shape given = shape;
  if (const auto unknown = std::find(shape.begin(), shape.end(), -1); unknown != shape.end()) {
    *unknown = 1;
    const int64_t known = element_count(shape);
    if (known == 0) throw ShapeError(fmt::format("{}: any size fits the -1 in {}", op, format_shape(given)));
    *unknown = count / known;
  }
  if (element_count(shape) != count) {
    throw ShapeError(fmt::format("{}: cannot arrange {} elements of {} as {}", op, count,
                                 format_shape(t.shape()), format_shape(given)));
  }
  return shape;
}

Layout select_axes(const Layout& layout, const std::vector<int64_t>& axes) {
  Layout result{.offset = layout.offset};
  for (const int64_t axis : axes) {
    result.shape.push_back(layout.shape[axis]);
    result.strides.push_back(layout.strides[axis]);
  }
  return result;
}

}  // namespace

Tensor reshape(const Arg& t, Shape shape) {
  shape = infer_size(std::move(shape), t.size(), t, "reshape");
  if (std::optional<Layout> layout = t.layout().reshaped(shape)) return t.with_layout(std::move(*layout));
  return clone(t).with_layout(Layout::contiguous(std::move(shape)));
}

Tensor flatten(const Arg& t, int64_t first, int64_t last) {
  if (t.ndim() == 0) return reshape(t, {1});
  first = normalize_axis(first, t.ndim(), "flatten");
  last = normalize_axis(last, t.ndim(), "flatten");
  if (first > last) throw ShapeError(fmt::format("flatten: axis {} comes after axis {}", first, last));
  Shape shape = t.shape();
  shape[first] = element_count({shape.begin() + first, shape.begin() + last + 1});
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return reshape(t, shape);
}

Tensor unflatten(const Arg& t, int64_t axis, const Shape& sizes) {
  axis = normalize_axis(axis, t.ndim(), "unflatten");
  const Shape parts = infer_size(sizes, t.shape(axis), t, "unflatten");
  Shape shape = t.shape();
  shape.insert(shape.erase(shape.begin() + axis), parts.begin(), parts.end());
  return reshape(t, shape);
}

Tensor expand_dims(const Arg& t, int64_t axis) {
  Shape shape = t.shape();
  shape.insert(shape.begin() + normalize_axis(axis, t.ndim() + 1, "expand_dims"), 1);
  return reshape(t, shape);
}

Tensor squeeze(const Arg& t, const Axes& axes) {
  std::vector<int64_t> kept = Axes().resolve(t.ndim(), "squeeze");
  for (const int64_t axis : axes.resolve(t.ndim(), "squeeze")) {
    if (t.shape(axis) == 1) {
      std::erase(kept, axis);
    } else if (!axes.is_all()) {
      throw ShapeError(fmt::format("squeeze: axis {} of {} is not of size 1", axis, format_shape(t.shape())));
    }
  }
  return t.with_layout(select_axes(t.layout(), kept));
}

Tensor permute(const Arg& t, const Axes& axes) {
  const std::vector<int64_t> order = axes.resolve(t.ndim(), "permute");
  if (std::ssize(order) != t.ndim()) {
    throw ShapeError(fmt::format("permute: {} does not name each axis of {}", format_shape(order),
                                 format_shape(t.shape())));
  }
  return t.with_layout(select_axes(t.layout(), order));
}

Tensor transpose(const Arg& t, int64_t a, int64_t b) {
  std::vector<int64_t> order = Axes().resolve(t.ndim(), "transpose");
  std::swap(order[normalize_axis(a, t.ndim(), "transpose")], order[normalize_axis(b, t.ndim(), "transpose")]);
  return permute(t, order);
}

Tensor moveaxis(const Arg& t, int64_t from, int64_t to) {
  from = normalize_axis(from, t.ndim(), "moveaxis");
  std::vector<int64_t> order = Axes().resolve(t.ndim(), "moveaxis");
  order.erase(order.begin() + from);
  order.insert(order.begin() + normalize_axis(to, t.ndim(), "moveaxis"), from);
  return permute(t, order);
}

Tensor flip(const Arg& t, const Axes& axes) {
  Tensor result = t;
  for (const int64_t axis : axes.resolve(t.ndim(), "flip")) result = slice(result, axis, {}, {}, -1);
  return result;
}

Tensor broadcast_to(const Arg& t, const Shape& shape) {
  if (t.shape() == shape) return t;
  const int64_t added = std::ssize(shape) - t.ndim();
  Layout layout{shape, Strides(shape.size(), 0), t.layout().offset};
  for (int64_t axis = 0; axis < t.ndim(); ++axis) {
    if (added < 0 || (t.shape(axis) != 1 && t.shape(axis) != shape[added + axis])) {
      throw ShapeError(
          fmt::format("cannot broadcast {} to {}", format_shape(t.shape()), format_shape(shape)));
    }
    if (t.shape(axis) != 1) layout.strides[added + axis] = t.strides()[axis];
  }
  return t.with_layout(std::move(layout));
}

Tensor slice(const Arg& t, int64_t axis, std::optional<int64_t> start, std::optional<int64_t> stop,
             int64_t step) {
  axis = normalize_axis(axis, t.ndim(), "slice");
  if (step == 0) throw ShapeError("slice: the step is 0");
  const int64_t size = t.shape(axis);
  step = std::max(step, -std::max<int64_t>(size, 1));  // The same slice, and safe to negate.
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = size + low;
  const auto clamped = [&](int64_t bound) { return std::clamp(bound < 0 ? bound + size : bound, low, high); };
  const int64_t first = start ? clamped(*start) : (step > 0 ? low : high);
  const int64_t end = stop ? clamped(*stop) : (step > 0 ? high : low);

  Layout layout = t.layout();
  layout.shape[axis] = ceil_div(std::max<int64_t>(step > 0 ? end - first : first - end, 0), std::abs(step));
  if (layout.shape[axis] > 0)
    layout.offset = checked_add(layout.offset, checked_mul(first, layout.strides[axis]));
  if (layout.shape[axis] > 1) layout.strides[axis] = checked_mul(layout.strides[axis], step);
  return t.with_layout(std::move(layout));
}

Tensor select(const Arg& t, int64_t axis, int64_t index) {
  axis = normalize_axis(axis, t.ndim(), "select");
  const int64_t size = t.shape(axis);
  if (index < -size || index >= size) detail::throw_index_error("select", index, size);
  if (index < 0) index += size;
  return squeeze(slice(t, axis, index, index + 1), axis);
}

std::vector<Tensor> split(const Arg& t, const Shape& sizes, int64_t axis) {
  axis = normalize_axis(axis, t.ndim(), "split");
  const bool has_negative = std::any_of(sizes.begin(), sizes.end(), [](int64_t size) { return size < 0; });
  if (has_negative || std::accumulate(sizes.begin(), sizes.end(), int64_t{0}, checked_add) != t.shape(axis)) {
    throw ShapeError(fmt::format("split: the sizes {} do not add up to axis {} of {}", format_shape(sizes),
                                 axis, format_shape(t.shape())));
  }
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    parts.push_back(slice(t, axis, start, start + size));
    start += size;
  }
  return parts;
}

std::vector<Tensor> chunk(const Arg& t, int64_t count, int64_t axis) {
  const int64_t size = t.shape(normalize_axis(axis, t.ndim(), "chunk"));
  if (count <= 0 || size % count != 0) {
    throw ShapeError(
        fmt::format("chunk: axis {} of {} does not divide into {}", axis, format_shape(t.shape()), count));
  }
  constexpr int64_t bytes_of_a_handle = 256;
  detail::require_host_memory(count, bytes_of_a_handle, "chunk");
  return split(t, Shape(count, size / count), axis);
}

Tensor contiguous(const Arg& t) { return t.is_contiguous() ? Tensor(t) : clone(t); }

Tensor clone(const Arg& t) { return empty(t.shape(), t.dtype(), t.device()).assign(t); }

Tensor empty_like(const Arg& t, std::optional<DType> dtype) {
  Tensor result = empty(t.shape(), dtype.value_or(t.dtype()), t.device());
  if (t.is_contiguous() || t.layout().overlaps_itself()) return result;
  const std::vector<int64_t> order = t.layout().axes_by_stride();
  const Strides packed = Layout::contiguous(select_axes(t.layout(), order).shape).strides;
  Layout layout = result.layout();
  for (size_t i = 0; i < order.size(); ++i) layout.strides[order[i]] = packed[i];
  return result.with_layout(std::move(layout));
}

}  // namespace snug
