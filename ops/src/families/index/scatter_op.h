#pragma once

#include <snug/op.h>

namespace snug::indexing {

enum class Scatter : uint8_t {
  put,
  /// By atomic additions, in any order. The target must be f64, f32, i64 or i32.
  add_atomically,
  /// In the order of the indices, with one rounding to the target's dtype.
  add_in_order,
};

/// The inputs are the indices, the values (indices' axes..., slice...) and the target (bound, slice...),
/// which is also the output. A slice has one axis at least.
std::shared_ptr<const Op> scatter_op(Scatter kind);

}  // namespace snug::indexing
