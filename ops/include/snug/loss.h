#pragma once

#include <snug/tensor.h>

#include <optional>

// Labels are of any integer dtype. One that is neither a class nor `ignore_index` throws IndexError: at once
// on the CPU, and at the next wait on a GPU. A loss is the mean over the labels that are not ignored (0 if
// all are), as a 0-d tensor of f32, or of f64 for f64 operands.

namespace snug {

struct CrossEntropyOptions {
  int64_t ignore_index = -100;
};

/// `-log_softmax(logits)` at each label. The classes are the last axis of `logits`; `labels` has the others.
Tensor cross_entropy(const Arg& logits, const Tensor& labels, const CrossEntropyOptions& options = {});

struct LinearCrossEntropyOptions {
  int64_t ignore_index = -100;
  /// How many rows of the weight are real classes, if the rest only pad it to a size that multiplies faster.
  /// Padding takes no part in the softmax, and its gradient is zero.
  std::optional<int64_t> classes;
  /// The most rows of `x` whose logits exist at a time. Each tile costs a pass over the weight's gradient,
  /// which at this many rows is small beside the products.
  int64_t tile_rows = 4096;
  /// Whether the tiles' shares of the weight's gradient are summed in f32 even for a 16-bit weight. False
  /// saves twice the weight's memory, and rounds the sum once for each tile. With `x` in f16 the sum is
  /// always in f32, as it needs that range.
  bool wide_weight_gradient = true;
};

/// `cross_entropy(matmul(x, transpose(weight)), labels)`, a tile at a time, so that the logits never exist
/// whole. `x` is (..., width), `weight` (classes, width) and `labels` (...).
///
/// The products are in the dtype of `x`. A wider `weight` is rounded to it once, and gets a gradient that is
/// not. The gradients are found while each tile is at hand, which spares computing the logits twice.
Tensor linear_cross_entropy(const Arg& x, const Tensor& weight, const Tensor& labels,
                            const LinearCrossEntropyOptions& options = {});

}  // namespace snug
