#pragma once

#include <vector>

#include "ir/ir.h"
#include "ir/view_index.h"

namespace snug::detail {

/// The gradient of the loss with respect to each storage, as it builds up. Since it is kept by storage, views
/// need no rules: what is added through one view is seen through any other.
class Adjoints {
 public:
  /// `grad` has any dtype, and a shape to which `view` broadcasts.
  void add(const Tensor& view, const Tensor& grad);

  /// The gradient of `view`, or an undefined tensor if it is zero. With `to_write`, writing to it changes the
  /// gradient.
  Tensor get(const Tensor& view, bool to_write = false);
  /// The same, for the call that wrote `view`: what it held before has no part in that gradient, which is
  /// cleared.
  Tensor take(const Tensor& view);

 private:
  /// Contributions stay apart for as long as possible, so that the usual ones cost no copy.
  struct Piece {
    Tensor view;
    Tensor grad;
    /// Set if `grad` is a flat tensor of the whole storage that nothing else sees, so that it may be written.
    /// It is zero outside these views.
    std::optional<ViewIndex<>> written;
  };
  using Pieces = std::vector<Piece>;

  /// To a piece that may be written.
  static void accumulate(Piece& whole, const Tensor& view, const Tensor& grad);
  static void join(Pieces& pieces);

  StorageMap<Pieces> pieces_;
};

}  // namespace snug::detail
