#include "verify/sampling.h"

#include <snug/views.h>

#include <algorithm>
#include <set>

namespace snug::detail {
namespace {

/// A position, or a length, on each parallel axis.
using Point = std::vector<int64_t>;
using Cost = std::function<double(const Operands&)>;

class Sampler {
 public:
  Sampler(const Operands& whole, const std::vector<ParallelAxis>& axes)
      : inputs_(std::ssize(whole.inputs)), operands_(whole.inputs), sizes_(axes.size(), 1) {
    operands_.insert(operands_.end(), whole.outputs.begin(), whole.outputs.end());
    for (const ParallelAxis& axis : axes) {
      axes_.push_back(axis.inputs);
      axes_.back().insert(axes_.back().end(), axis.outputs.begin(), axis.outputs.end());
    }
    for_each_pair([&](size_t axis, size_t operand, int64_t own_axis) {
      sizes_[axis] = operands_[operand].shape(own_axis);
    });
  }

  std::vector<Operands> slices(const Cost& cost, double most_cost) const {
    const Point lengths = slice_lengths(cost, most_cost);
    std::set<Point> starts;
    for (Point centre : centres()) {
      for (size_t axis = 0; axis < centre.size(); ++axis) {
        centre[axis] = std::clamp<int64_t>(centre[axis] - lengths[axis] / 2, 0, sizes_[axis] - lengths[axis]);
      }
      starts.insert(std::move(centre));
    }
    std::vector<Operands> found;
    for (const Point& start : starts) found.push_back(slice_at(start, lengths));
    return found;
  }

 private:
  /// Halves the axis with the widest stride until a slice is cheap enough, so that slices are compact in
  /// memory. A length of 2 is given up last, since a mark often lies between two rows.
  Point slice_lengths(const Cost& cost, double most_cost) const {
    Point widest(sizes_.size(), 0);
    for_each_pair([&](size_t axis, size_t operand, int64_t own_axis) {
      widest[axis] = std::max(widest[axis], std::abs(operands_[operand].strides()[own_axis]));
    });
    Point lengths = sizes_;
    for (const int64_t least : {2, 1}) {
      for (const int64_t axis : Layout{sizes_, widest}.axes_by_stride()) {
        while (lengths[axis] > least && cost(slice_at(Point(sizes_.size(), 0), lengths)) > most_cost)
          lengths[axis] = ceil_div(lengths[axis], 2);
      }
    }
    return lengths;
  }

  Operands slice_at(const Point& start, const Point& lengths) const {
    std::vector<Tensor> sliced = operands_;
    for_each_pair([&](size_t axis, size_t operand, int64_t own_axis) {
      sliced[operand] = slice(sliced[operand], own_axis, start[axis], start[axis] + lengths[axis]);
    });
    const auto first_output = sliced.begin() + inputs_;
    return {{sliced.begin(), first_output}, {first_output, sliced.end()}};
  }

  /// Calls `function(parallel axis, operand, the operand's own axis)` wherever an operand has a parallel
  /// axis.
  template <class Function>
  void for_each_pair(Function function) const {
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      for (size_t operand = 0; operand < operands_.size(); ++operand) {
        if (axes_[axis][operand] != ParallelAxis::whole) function(axis, operand, axes_[axis][operand]);
      }
    }
  }

  std::vector<Point> centres() const {
    Point middle = sizes_;
    for (int64_t& position : middle) position /= 2;
    std::vector<Point> points = {Point(sizes_.size(), 0), middle, sizes_};
    for (size_t operand = 0; operand < operands_.size(); ++operand) {
      const Tensor& t = operands_[operand];
      for (const int64_t mark : {int64_t{1} << 31, int64_t{1} << 32}) {
        for (const int64_t distance : {mark, mark / itemsize(t.dtype())}) {
          if (t.size() > 0 && distance < t.layout().span()) points.push_back(point_at(operand, distance));
        }
      }
    }
    return points;
  }

  /// Where an operand is `distance` elements from its start.
  Point point_at(size_t operand, int64_t distance) const {
    const Layout& layout = operands_[operand].layout();
    Point point(sizes_.size(), 0);
    for (const int64_t own_axis : layout.axes_by_stride()) {
      const int64_t stride = std::abs(layout.strides[own_axis]);
      if (stride == 0) break;
      const int64_t position = std::min(distance / stride, layout.shape[own_axis] - 1);
      distance -= position * stride;
      for (size_t axis = 0; axis < axes_.size(); ++axis) {
        if (axes_[axis][operand] == own_axis) point[axis] = position;
      }
    }
    return point;
  }

  /// How many of the operands are inputs.
  int64_t inputs_;
  std::vector<Tensor> operands_;
  std::vector<std::vector<int64_t>> axes_;
  Point sizes_;
};

}  // namespace

std::vector<Node> sample(const Node& node, double most_cost) {
  const auto cost = [&](const Operands& operands) { return node.op->reference_cost(operands); };
  std::vector<Node> slices;
  for (const Operands& sliced : Sampler(node, node.op->parallel_axes(node)).slices(cost, most_cost))
    slices.push_back({sliced, node.op});
  return slices;
}

std::vector<Tensor> sample(const Tensor& t) {
  std::vector<ParallelAxis> axes;
  for (int64_t axis = 0; axis < t.ndim(); ++axis) axes.push_back({.outputs = {axis}});
  const auto elements = [](const Operands& sliced) { return static_cast<double>(sliced.outputs[0].size()); };
  std::vector<Tensor> slices;
  for (const Operands& sliced : Sampler({.outputs = {t}}, axes).slices(elements, 1 << 16))
    slices.push_back(sliced.outputs[0]);
  return slices;
}

}  // namespace snug::detail
