#pragma once

#include <snug/op.h>

namespace snug::detail {

/// An op whose operands are all (images, channels, height, width). If they are contiguous, it also takes them
/// all with their channels last in memory, so the layout pass may choose.
class ImageOp : public Op {
 public:
  /// Whether channels last is worth a transposing copy of each operand.
  virtual bool prefers_channels_last(const Operands& operands) const = 0;
};

}  // namespace snug::detail
