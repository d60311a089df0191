#include "loop/axis_map.h"

#include <algorithm>
#include <utility>

namespace snug::loop {

std::optional<AxisMap> AxisMap::find(Loop& target, const Access& seen, const Shape& source_shape,
                                     const Access& own) {
  if (seen.indexed || own.indexed || seen.dtype != own.dtype) return {};
  AxisMap map;
  map.source_shape_ = source_shape;
  map.start_.resize(source_shape.size());
  map.source_is_mapped_.resize(source_shape.size());
  map.moves_.resize(target.shape.size());

  int64_t distance = seen.offset - own.offset;
  for (const int64_t axis : Layout{source_shape, own.strides}.axes_by_stride()) {
    if (own.strides[axis] < 0 || distance < 0) return {};
    if (own.strides[axis] == 0) continue;
    map.source_is_mapped_[axis] = true;
    map.start_[axis] = distance / own.strides[axis];
    distance %= own.strides[axis];
  }
  if (distance != 0) return {};

  for (size_t axis = target.shape.size(); axis-- > 0;) {
    if (seen.strides[axis] != 0 && !map.map_axis(target, axis, seen.strides[axis], own.strides)) return {};
  }
  if (!map.stays_in_bounds(target.shape)) return {};
  return map;
}

bool AxisMap::map_axis(Loop& target, size_t axis, int64_t stride, const Strides& source_strides) {
  // The source's axis is the one with the widest stride that is no wider than this.
  std::optional<size_t> best;
  for (size_t i = 0; i < source_strides.size(); ++i) {
    const int64_t candidate = source_strides[i];
    if (candidate > 0 && candidate <= std::abs(stride) && (!best || candidate > source_strides[*best]))
      best = i;
  }
  if (!best || stride % source_strides[*best] != 0) return false;
  const Move move{*best, stride / source_strides[*best]};

  const int64_t size = source_shape_[*best];
  if (std::abs(move.step) * (target.shape[axis] - 1) < size) {
    moves_[axis] = move;
    return true;
  }
  // It runs off that axis into the next, so the part that fits becomes an axis of its own.
  const int64_t inner = size / std::abs(move.step);
  if (inner < 2 || size % move.step != 0 || target.shape[axis] % inner != 0) return false;
  target.split_axis(axis, inner);
  moves_.insert(moves_.begin() + static_cast<ptrdiff_t>(axis) + 1, move);
  return map_axis(target, axis, stride * inner, source_strides);
}

bool AxisMap::stays_in_bounds(const Shape& target_shape) const {
  std::vector<int64_t> low = start_;
  std::vector<int64_t> high = start_;
  for (size_t axis = 0; axis < moves_.size(); ++axis) {
    const Move& move = moves_[axis];
    if (move.step != 0)
      (move.step < 0 ? low : high)[move.source_axis] += move.step * (target_shape[axis] - 1);
  }
  for (size_t axis = 0; axis < source_shape_.size(); ++axis) {
    if (low[axis] < 0 || high[axis] >= source_shape_[axis]) return false;
  }
  return true;
}

std::vector<size_t> AxisMap::unmapped_target_axes() const {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < moves_.size(); ++axis) {
    if (moves_[axis].step == 0) axes.push_back(axis);
  }
  return axes;
}

std::vector<size_t> AxisMap::unmapped_source_axes() const {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < source_shape_.size(); ++axis) {
    if (!source_is_mapped_[axis]) axes.push_back(axis);
  }
  return axes;
}

bool AxisMap::pair_unmapped_axes(Loop& target) {
  // As if both had an operand that is contiguous over just those axes.
  Strides source_strides(source_shape_.size(), 0);
  int64_t source_size = 1;
  const std::vector<size_t> source_axes = unmapped_source_axes();
  for (auto axis = source_axes.rbegin(); axis != source_axes.rend(); ++axis) {
    source_strides[*axis] = std::exchange(source_size, source_size * source_shape_[*axis]);
    source_is_mapped_[*axis] = true;
  }
  int64_t target_size = 1;
  const std::vector<size_t> target_axes = unmapped_target_axes();
  for (auto axis = target_axes.rbegin(); axis != target_axes.rend(); ++axis) {
    const int64_t stride = std::exchange(target_size, target_size * target.shape[*axis]);
    if (!map_axis(target, *axis, stride, source_strides)) return false;
  }
  return source_size == target_size;
}

void AxisMap::append_unmapped_axes(Loop& target) {
  for (const size_t axis : unmapped_source_axes()) {
    target.shape.push_back(source_shape_[axis]);
    target.reduced.push_back(false);
    for (Access& access : target.inputs) access.strides.push_back(0);
    for (Access& access : target.outputs) access.strides.push_back(0);
    moves_.push_back({axis, 1});
    source_is_mapped_[axis] = true;
  }
}

bool AxisMap::is_one_to_one(const Shape& target_shape) const {
  for (size_t source_axis = 0; source_axis < source_shape_.size(); ++source_axis) {
    Layout steps;
    for (size_t axis = 0; axis < moves_.size(); ++axis) {
      if (moves_[axis].step == 0 || moves_[axis].source_axis != source_axis) continue;
      steps.shape.push_back(target_shape[axis]);
      steps.strides.push_back(std::abs(moves_[axis].step));
    }
    const bool covers = steps.is_dense() && element_count(steps.shape) == source_shape_[source_axis];
    if (source_is_mapped_[source_axis] && !covers) return false;
  }
  return true;
}

Loop AxisMap::apply(const Loop& source, const Shape& target_shape) const {
  Loop mapped{.names = source.names,
              .shape = target_shape,
              .inputs = source.inputs,
              .outputs = source.outputs,
              .program = source.program};
  for (const Move& move : moves_)
    mapped.reduced.push_back(move.step != 0 && source.reduced[move.source_axis]);
  for (auto* accesses : {&mapped.inputs, &mapped.outputs}) {
    for (Access& access : *accesses) {
      const Strides own = std::exchange(access.strides, {});
      for (size_t axis = 0; axis < own.size(); ++axis) access.offset += start_[axis] * own[axis];
      for (const Move& move : moves_)
        access.strides.push_back(move.step == 0 ? 0 : move.step * own[move.source_axis]);
    }
  }
  return mapped;
}

}  // namespace snug::loop
