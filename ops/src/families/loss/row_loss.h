#pragma once

#include "loss/labels.h"

namespace snug::loss {

/// What a row of `logits` must be a multiple of, so that every row starts at a multiple of 16 bytes.
inline constexpr int64_t row_multiple = 8;

/// What the gradient is multiplied by. It is at most 1 in size, and a loss scale that comes later cannot
/// bring back the probabilities that f16 has lost by then, so it is moved to the top of that range.
inline int gradient_scale(DType logits) { return logits == f16 ? 1 << 15 : 1; }

/// Writes each row's loss to `losses` (rows, 1), or 0 if its label does not count. With `leave_gradient`,
/// also overwrites the logits with the gradient of the sum of the losses, times `gradient_scale`.
///
/// Both tensors are contiguous. Columns from `classes` on are ignored, and get a gradient of zero. As a loop
/// this would read a row that is too long for shared memory three times.
void find_row_losses(const Tensor& losses, const Tensor& logits, const Labels& labels, int64_t classes,
                     bool leave_gradient);

}  // namespace snug::loss
