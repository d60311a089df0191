#pragma once

#include <optional>
#include <vector>

#include "loop/loop.h"

namespace snug::loop {

/// An affine map from the points of one loop, the target, to those of another, the source. With it, the
/// source's operands can be written as strides over the target's axes, which is all that fusing across views
/// takes.
class AxisMap {
 public:
  /// The map under which the source's operand `own` is the target's operand `seen`. It splits axes of
  /// `target`, to which `seen` must belong, where one of them spans several of the source. Empty if there is
  /// no such map.
  static std::optional<AxisMap> find(Loop& target, const Access& seen, const Shape& source_shape,
                                     const Access& own);

  /// The axes of either loop that the shared operand does not move along, and that are therefore not mapped.
  std::vector<size_t> unmapped_target_axes() const;
  std::vector<size_t> unmapped_source_axes() const;
  /// Maps those onto each other in order, splitting axes of `target`. False if their sizes do not line up.
  bool pair_unmapped_axes(Loop& target);
  /// Gives `target` a new axis for each unmapped one of the source, along which its operands stand still.
  void append_unmapped_axes(Loop& target);

  /// Whether the target reaches each point of the source's mapped axes exactly once.
  bool is_one_to_one(const Shape& target_shape) const;

  /// The source loop over the target's axes. An axis is reduced if it maps to one that is.
  Loop apply(const Loop& source, const Shape& target_shape) const;

 private:
  /// One step along an axis of the target is `step` steps along `source_axis`.
  struct Move {
    size_t source_axis = 0;
    int64_t step = 0;
  };

  bool map_axis(Loop& target, size_t axis, int64_t stride, const Strides& source_strides);
  bool stays_in_bounds(const Shape& target_shape) const;

  Shape source_shape_;
  std::vector<int64_t> start_;
  std::vector<bool> source_is_mapped_;
  std::vector<Move> moves_;
};

}  // namespace snug::loop
