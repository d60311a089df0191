#include <fmt/format.h>
#include <fmt/ranges.h>
#include <snug/bytes.h>
#include <snug/shape.h>

#include <algorithm>
#include <numeric>

namespace snug {

int64_t element_count(const Shape& shape) {
  if (std::ssize(shape) > max_rank) {
    throw ShapeError(fmt::format("a shape has {} axes, and the limit is {}", shape.size(), max_rank));
  }
  // The other axes of an empty shape still make its strides, so they must not overflow either.
  int64_t nonzero = 1;
  bool is_empty = false;
  for (const int64_t size : shape) {
    if (size < 0) throw ShapeError(fmt::format("the shape {} has a negative size", format_shape(shape)));
    is_empty |= size == 0;
    if (size != 0 && __builtin_mul_overflow(nonzero, size, &nonzero)) {
      throw ShapeError(fmt::format("the size of the shape {} overflows 64 bits", format_shape(shape)));
    }
  }
  return is_empty ? 0 : nonzero;
}

std::string format_shape(const Shape& shape) {
  return fmt::format("({}{})", fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
}

Shape broadcast_shapes(const Shape& a, const Shape& b, std::string_view op) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto size = result.rbegin();
  for (auto other = shorter.rbegin(); other != shorter.rend(); ++other, ++size) {
    if (*size == 1) *size = *other;
    if (*other != 1 && *other != *size) {
      throw ShapeError(
          fmt::format("{}: the shapes {} and {} do not broadcast", op, format_shape(a), format_shape(b)));
    }
  }
  return result;
}

int64_t normalize_axis(int64_t axis, int64_t rank, std::string_view op) {
  if (axis < -rank || axis >= rank) {
    throw ShapeError(fmt::format("{}: there is no axis {} in a tensor of {} axes", op, axis, rank));
  }
  return axis < 0 ? axis + rank : axis;
}

std::vector<int64_t> Axes::resolve(int64_t rank, std::string_view op) const {
  std::vector<int64_t> resolved;
  if (!axes_) {
    resolved.resize(rank);
    std::iota(resolved.begin(), resolved.end(), 0);
    return resolved;
  }
  for (const int64_t given : *axes_) {
    const int64_t axis = normalize_axis(given, rank, op);
    if (std::count(resolved.begin(), resolved.end(), axis) != 0) {
      throw ShapeError(fmt::format("{}: axis {} is named twice", op, axis));
    }
    resolved.push_back(axis);
  }
  return resolved;
}

Layout Layout::contiguous(Shape shape) {
  element_count(shape);
  Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return {std::move(shape), std::move(strides), 0};
}

bool Layout::is_contiguous() const {
  int64_t expected = 1;
  bool matches = true;
  for (size_t axis = shape.size(); axis-- > 0;) {
    matches &= shape[axis] == 1 || strides[axis] == expected;
    expected *= shape[axis];
  }
  return matches || expected == 0;
}

std::vector<int64_t> Layout::axes_by_stride() const {
  std::vector<int64_t> axes = Axes().resolve(rank(), {});
  std::stable_sort(axes.begin(), axes.end(),
                   [&](int64_t a, int64_t b) { return std::abs(strides[a]) > std::abs(strides[b]); });
  return axes;
}

bool Layout::is_dense() const {
  if (is_contiguous()) return true;
  Layout sorted;
  for (const int64_t axis : axes_by_stride()) {
    sorted.shape.push_back(shape[axis]);
    sorted.strides.push_back(strides[axis]);
  }
  return sorted.is_contiguous();
}

bool Layout::overlaps_itself() const {
  if (is_contiguous()) return false;
  const std::vector<int64_t> axes = axes_by_stride();
  int64_t reach = 0;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (shape[*axis] == 1) continue;
    if (std::abs(strides[*axis]) <= reach) return true;
    reach += std::abs(strides[*axis]) * (shape[*axis] - 1);
  }
  return false;
}

int64_t Layout::lowest() const {
  int64_t result = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    result = checked_add(result, std::min<int64_t>(checked_mul(strides[axis], shape[axis] - 1), 0));
  }
  return result;
}

int64_t Layout::highest() const {
  int64_t result = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    result = checked_add(result, std::max<int64_t>(checked_mul(strides[axis], shape[axis] - 1), 0));
  }
  return result;
}

int64_t Layout::span() const { return checked_add(checked_add(highest(), checked_mul(lowest(), -1)), 1); }

std::optional<Layout> Layout::reshaped(const Shape& new_shape) const {
  Layout result = contiguous(new_shape);
  result.offset = offset;
  if (is_contiguous()) return result;

  // From the back, deal each run of evenly spaced elements out to the new axes.
  size_t next = shape.size();
  int64_t run_left = 1;
  int64_t stride = 1;
  for (size_t axis = new_shape.size(); axis-- > 0;) {
    while (run_left % new_shape[axis] != 0) {
      --next;
      if (shape[next] == 1) continue;
      if (run_left == 1) stride = strides[next];
      if (strides[next] != stride * run_left) return {};
      run_left *= shape[next];
    }
    result.strides[axis] = stride;
    run_left /= new_shape[axis];
    stride = checked_mul(stride, new_shape[axis]);
  }
  return result;
}

bool operator==(const Layout& a, const Layout& b) {
  if (a.offset != b.offset || a.shape != b.shape) return false;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] != 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace snug
