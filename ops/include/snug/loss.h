#pragma once

#include <snug/tensor.h>

#include <optional>

// Labels are of any integer dtype. One that is neither a class nor `ignore_index` throws IndexError: at once
// on the CPU, and at the next wait on a GPU. By default a loss is the mean over the labels that are not
// ignored (0 if all are). It is f32, or f64 for f64 operands.

namespace snug {

namespace nn {
/// What becomes of a loss's terms. `none` returns them.
enum class Reduction : uint8_t { mean, sum, none };
}  // namespace nn

struct CrossEntropyOptions {
  int64_t ignore_index = -100;
  /// The share of each target, from 0 to 1, that is spread evenly over all classes.
  double label_smoothing = 0;
  nn::Reduction reduction = nn::Reduction::mean;
};

/// `-log_softmax(logits)` at each label. The classes are the last axis of `logits`; `labels` has the others.
Tensor cross_entropy(const Arg& logits, const Tensor& labels, const CrossEntropyOptions& options = {});

namespace nn {
/// The same with a weight for each class. The mean divides by the sum of the labels' weights.
Tensor weighted_cross_entropy(const Arg& logits, const Tensor& labels, const Tensor& weight,
                              const CrossEntropyOptions& options = {});
}  // namespace nn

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

// PyTorch's losses with a term for each element. The input is floats, and the target has its shape. Weights
// broadcast to that shape.

namespace nn {

Tensor mse_loss(const Arg& input, const Tensor& target, Reduction reduction = Reduction::mean);
Tensor l1_loss(const Arg& input, const Tensor& target, Reduction reduction = Reduction::mean);

struct HuberOptions {
  /// The error from which the loss is linear.
  double delta = 1;
  Reduction reduction = Reduction::mean;
};
Tensor huber_loss(const Arg& input, const Tensor& target, const HuberOptions& options = {});

struct BinaryCrossEntropyOptions {
  Tensor weight = {};
  Reduction reduction = Reduction::mean;
};
/// A logarithm counts as -100 at least. A probability outside 0 to 1 gives NaN.
Tensor binary_cross_entropy(const Arg& probabilities, const Tensor& target,
                            const BinaryCrossEntropyOptions& options = {});

struct BinaryLogitsOptions {
  Tensor weight = {};
  /// A further weight on the positive part of each target.
  Tensor pos_weight = {};
  Reduction reduction = Reduction::mean;
};
Tensor binary_cross_entropy_with_logits(const Arg& logits, const Tensor& target,
                                        const BinaryLogitsOptions& options = {});

struct KlDivOptions {
  /// Whether the target holds logarithms too.
  bool log_target = false;
  /// For PyTorch's "batchmean", divide the sum by the batch.
  Reduction reduction = Reduction::mean;
};
/// `target * (log(target) - log_probabilities)`, which is 0 where the target is.
Tensor kl_div(const Arg& log_probabilities, const Tensor& target, const KlDivOptions& options = {});

}  // namespace nn

}  // namespace snug
