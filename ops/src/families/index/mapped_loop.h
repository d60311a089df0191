#pragma once

#include "loop/builder.h"

namespace snug::indexing {

/// A position on one axis of a tensor, for each point of a loop: `start` plus the steps, divided by `divisor`
/// and rounded down.
struct Coordinate {
  struct Step {
    int64_t axis;
    int64_t size = 1;
  };

  std::vector<Step> steps;
  int64_t start = 0;
  int64_t divisor = 1;
  loop::Boundary boundary = loop::Boundary::edge;
  /// Has it read through an index map even where a stride would do, which makes the loop a stencil.
  bool is_mapped = false;
};

/// Those of a tensor whose axes are the first `rank` of the loop.
std::vector<Coordinate> same_axes(int64_t rank);

/// A loop that reads tensors at coordinates. It uses a stride where one will do, and an index map elsewhere.
class MappedLoop : public loop::Builder {
 public:
  /// `shape` is not empty.
  MappedLoop(std::string name, const Shape& shape, Device device,
             const std::vector<int64_t>& reduced_axes = {});

  /// With a coordinate for each axis of `t`, which is not empty.
  loop::Value read(const Tensor& t, const std::vector<Coordinate>& at);
  /// As `gather`, for a position that is known to be on the axis. It is clamped and not checked, so the
  /// compiler may share it among reads and issue them together.
  loop::Value read_clamped(const Tensor& table, loop::Value position);
  /// `value` where the coordinates lie within `sizes`, and `outside` elsewhere.
  loop::Value inside(const Shape& sizes, const std::vector<Coordinate>& at, loop::Value value,
                     Scalar outside);
  /// The i64 value of a coordinate that has no divisor.
  loop::Value value_of(const Coordinate& at);

 private:
  /// Before the division.
  Layout layout_of(const Coordinate& at) const;
  loop::Value load_iota(Layout layout, int64_t shift);
  loop::Instruction index(const Coordinate& at, int64_t size);

  Shape shape_;
  Device device_;
  /// Each is a parameter of the kernel, so a read and its test of the bounds share one.
  std::vector<std::pair<Layout, loop::Value>> iotas_;
};

}  // namespace snug::indexing
