#include "index/mapped_loop.h"

#include <snug/views.h>

#include <algorithm>

namespace snug::indexing {
namespace {

using loop::Value;
using Code = loop::Instruction::Code;

bool stays_inside(const Layout& layout, int64_t divisor, int64_t size) {
  return layout.lowest() >= 0 && layout.highest() / divisor < size;
}

}  // namespace

std::vector<Coordinate> same_axes(int64_t rank) {
  std::vector<Coordinate> at;
  for (int64_t axis = 0; axis < rank; ++axis) at.push_back({{{axis}}});
  return at;
}

MappedLoop::MappedLoop(std::string name, const Shape& shape, Device device,
                       const std::vector<int64_t>& reduced_axes)
    : Builder(std::move(name), shape, device, reduced_axes), shape_(shape), device_(device) {}

Layout MappedLoop::layout_of(const Coordinate& at) const {
  Layout layout{shape_, Strides(shape_.size(), 0), at.start};
  for (const auto& [axis, size] : at.steps) layout.strides[axis] += shape_[axis] == 1 ? 0 : size;
  return layout;
}

/// An iota tensor has no negative elements, so this is the coordinate less `shift`.
Value MappedLoop::load_iota(Layout layout, int64_t shift) {
  layout.offset = checked_add(layout.offset, -shift);
  const auto known = std::ranges::find(iotas_, layout, &std::pair<Layout, Value>::first);
  if (known != iotas_.end()) return known->second;
  const Tensor iota = Storage::iota({checked_add(layout.highest(), 1)}, device_).with_layout(layout);
  return iotas_.emplace_back(layout, load(iota)).second;
}

loop::Instruction MappedLoop::index(const Coordinate& at, int64_t size) {
  const Layout layout = layout_of(at);
  const int64_t lowest = std::min<int64_t>(layout.lowest(), 0);
  const auto map_of = [](Value coordinate, const loop::IndexMap& map) {
    return loop::Instruction{.code = Code::index, .dtype = i64, .args = {coordinate.id}, .map = map};
  };
  if (at.divisor == 1 || lowest == 0) {
    const int64_t shift = at.boundary == loop::Boundary::wrap ? -size : lowest;
    return map_of(load_iota(layout, shift), {size, shift, at.divisor, at.boundary});
  }
  // A map divides no negative number, so one map divides and a second shifts.
  const int64_t lead = ceil_div(-lowest, at.divisor);
  const int64_t quotients = std::max<int64_t>(layout.highest(), 0) / at.divisor + lead + 1;
  const Value quotient =
      add(map_of(load_iota(layout, checked_mul(-lead, at.divisor)), {quotients, 0, at.divisor}));
  return map_of(quotient, {size, -lead, 1, at.boundary});
}

Value MappedLoop::read(const Tensor& t, const std::vector<Coordinate>& at) {
  Layout affine{shape_, Strides(shape_.size(), 0), t.layout().offset};
  loop::Access::Indexed mapped{.is_mapped = true};
  std::vector<int> indices;
  for (int64_t axis = 0; axis < t.ndim(); ++axis) {
    const int64_t size = t.shape(axis), stride = t.strides()[axis];
    if (size == 1 || stride == 0) continue;
    const Layout layout = layout_of(at[axis]);
    if (!at[axis].is_mapped && at[axis].divisor == 1 && stays_inside(layout, 1, size)) {
      affine.offset += layout.offset * stride;
      for (size_t i = 0; i < shape_.size(); ++i) affine.strides[i] += layout.strides[i] * stride;
    } else {
      indices.push_back(add(index(at[axis], size)).id);
      mapped.sizes.push_back(size);
      mapped.strides.push_back(stride);
    }
  }
  if (indices.empty()) return load(t.with_layout(affine));
  return gather(loop::Access{t.storage(), t.dtype(), affine.strides, affine.offset, mapped}, indices);
}

Value MappedLoop::read_clamped(const Tensor& table, Value position) {
  Shape shape = shape_;
  shape.push_back(table.shape(-1));
  const Value index =
      add({.code = Code::index, .dtype = i64, .args = {position.to(i64).id}, .map = {table.shape(-1)}});
  return gather(loop::Access::of_table(broadcast_to(table, shape), shape_.size(), true), {index.id});
}

Value MappedLoop::inside(const Shape& sizes, const std::vector<Coordinate>& at, Value value, Scalar outside) {
  std::optional<Value> fill;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (stays_inside(layout_of(at[axis]), at[axis].divisor, sizes[axis])) continue;
    loop::Instruction test = index(at[axis], sizes[axis]);
    test.code = Code::inside;
    test.dtype = value.dtype();
    if (!fill) fill = value.constant(outside);
    test.args.insert(test.args.end(), {value.id, fill->id});
    value = add(std::move(test));
  }
  return value;
}

Value MappedLoop::value_of(const Coordinate& at) {
  const Layout layout = layout_of(at);
  const int64_t shift = std::min<int64_t>(layout.lowest(), 0);
  return shift == 0 ? load_iota(layout, 0) : load_iota(layout, shift) + shift;
}

}  // namespace snug::indexing
