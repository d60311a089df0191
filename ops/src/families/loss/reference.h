#pragma once

#include <snug/op.h>

// The loss of each row of logits, along the last axis. The first two inputs are the logits and the labels,
// and the first output is the loss.

namespace snug::reference {

/// The other inputs are the classes, the label whose rows have no loss, and a factor for the loss.
/// The other outputs are the row's largest logit, and the sum of the exponentials of the distances from it.
void cross_entropy(const Operands& host);
/// The labels and the losses have one column. A second output, if there is one, is the gradient of the losses
/// whose label is not `ignored`. Columns from `classes` on are padding.
void row_loss(const Operands& host, int64_t classes, int64_t ignored, double gradient_scale);

}  // namespace snug::reference
