#pragma once

#include "loss/labels.h"

namespace snug::loss {

/// What a row of `logits` must be a multiple of, so that every row starts at a multiple of 16 bytes.
inline constexpr int64_t row_multiple = 8;

/// Writes each row's loss to `losses` (rows, 1). With `leave_gradient`, also overwrites the logits with the
/// gradient of the sum of the losses that count; that of their mean could underflow in f16.
///
/// Both tensors are contiguous. Columns from `classes` on are ignored, and get a gradient of zero. As a loop
/// this would read a row that is too long for shared memory three times.
void find_row_losses(const Tensor& losses, const Tensor& logits, const Labels& labels, int64_t classes,
                     bool leave_gradient);

}  // namespace snug::loss
