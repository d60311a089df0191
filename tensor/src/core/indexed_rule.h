#pragma once

#include <snug/op.h>

namespace snug::detail {

/// The gradient rule of a call that touches only indexed parts of its first input. It reads no values of that
/// input or of the result, so the tape saves none. If the call writes in place, `grads[0]` is the tensor's
/// own gradient, which the rule updates in place and does not return.
struct IndexedRule {
  GradientRule rule;

  std::vector<Tensor> operator()(const Backward& backward) const { return rule(backward); }
};

}  // namespace snug::detail
