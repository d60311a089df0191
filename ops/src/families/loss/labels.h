#pragma once

#include <string_view>

#include "loop/builder.h"

// The parts that cross_entropy and linear_cross_entropy share.

namespace snug::loss {

/// The labels of some rows of logits.
struct Labels {
  /// Throws TypeError or ShapeError, naming `op`, unless there is an integer for each row of `rows`.
  static void check(const Tensor& labels, const Tensor& rows, std::string_view op);

  /// In a loop over those rows: whether the row's label is not ignored.
  loop::Value counts(loop::Builder& loop) const;
  /// There too: the label, as an i64. One that is neither a class nor ignored is reported.
  loop::Value checked(loop::Builder& loop, int64_t classes) const;

  /// With a last axis of size 1.
  Tensor column;
  int64_t ignored;
};

/// Each label's share of the mean, as a 0-d tensor. This is also where a label outside the classes is caught.
/// It depends on no logit, so that a row's loss and its gradient can be one kernel.
Tensor share_of_mean(const Labels& labels, int64_t classes, DType dtype, const std::string& op);

}  // namespace snug::loss
