#pragma once

#include "fusion/heavy_op.h"

namespace snug::detail {

/// An op whose operands are all (images, channels, height, width). If they are contiguous, it also takes them
/// all with their channels last in memory, so the layout pass may choose. That goes for its epilogue's too.
class ImageOp : public loop::HeavyOp {
 public:
  /// Whether channels last is worth a transposing copy of each operand.
  virtual bool prefers_channels_last(const Operands& operands) const = 0;
};

}  // namespace snug::detail
