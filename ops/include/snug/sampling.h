#pragma once

#include <snug/tensor.h>

namespace snug {

/// They apply in this order.
struct SamplingOptions {
  /// Divides the logits. At 0 the first of the largest is taken, and nothing is drawn.
  double temperature = 1;
  /// Keeps this many of the likeliest classes, or all of them if it is 0.
  int64_t top_k = 0;
  /// Keeps the fewest of the likeliest whose probabilities add up to this, and at least one.
  double top_p = 1;

  /// Throws Error, naming the option, if one is out of its range.
  void check() const;
};

/// Draws an i64 class along the last axis of `logits`, with the probabilities of their softmax. A class at
/// -inf is never drawn. It uses the device's generator (random.h), so it can be part of a captured step.
///
/// A row that has a NaN or +inf, or is all -inf, has no softmax: it is an IndexError, as a bad index is.
Tensor categorical(const Arg& logits, const SamplingOptions& options = {});

}  // namespace snug
