#pragma once

#include <snug/op.h>

// The loss of each row of logits, along the last axis of operands of one shape. The first two inputs are the
// logits and the labels, and the first output is the loss.

namespace snug::reference {

/// The other outputs are the row's largest logit, and the sum of the exponentials of the distances from it.
void cross_entropy_with_statistics(const Operands& host);
/// A second output, if there is one, is the gradient. The fourth input is then the label whose rows get
/// zeros.
void cross_entropy_with_gradient(const Operands& host);

}  // namespace snug::reference
