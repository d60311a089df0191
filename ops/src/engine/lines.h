#pragma once

#include <snug/op.h>

namespace snug::detail {

/// An op from one tensor to another that works on each line along the last axis by itself.
class LinewiseOp : public Op {
 public:
  std::vector<ParallelAxis> parallel_axes(const Operands& operands) const override {
    std::vector<ParallelAxis> axes;
    for (int64_t axis = 0; axis + 1 < operands.outputs[0].ndim(); ++axis) axes.push_back({{axis}, {axis}});
    return axes;
  }
  bool takes_any_strides() const override { return true; }
};

/// The axis along which the numbers of lines are consecutive, or -1 if there is one line.
inline int64_t last_line_axis(const Tensor& t) {
  int64_t axis = t.ndim() - 2;
  while (axis >= 0 && t.shape(axis) == 1) --axis;
  return axis;
}

/// Whether neighbouring lines are nearer in memory than the neighbours in a line.
inline bool is_interleaved(const Tensor& t) {
  const int64_t axis = last_line_axis(t);
  return axis >= 0 && t.strides()[axis] != 0 && std::abs(t.strides()[axis]) < std::abs(t.strides().back());
}

}  // namespace snug::detail
