#pragma once

#include "vision/memory_order.h"

namespace snug::vision {

/// A banded linear map along one axis. Output `o` is a weighted sum of `taps` inputs, of which the first is
/// `floor((o * step + start) / divisor)`. `step` is not negative.
struct Band {
  int64_t axis;
  int64_t outputs;
  int64_t step;
  int64_t start;
  int64_t divisor;
  int64_t taps;
  /// Whether most rows have zeros, beside which a NaN or an infinity must not spread.
  bool is_ragged = false;

  /// For each tap, as i64 (outputs, taps): its output, and its input, which may be outside the axis. Nothing
  /// is broadcast, so a table of weights that is made from these is one kernel.
  Tensor rows(Device device) const;
  Tensor positions(Device device) const;
};

/// Applies the bands, which are on different axes. Each has `weights` of (outputs, taps), in the compute
/// dtype of `x`, that are 0 for a tap outside the axis. Bands of one tap may all have `{}`, and then only
/// copy.
Tensor resample(const std::string& name, const Tensor& x, const std::vector<Band>& bands,
                const std::vector<Tensor>& weights, const Order& order);

}  // namespace snug::vision
