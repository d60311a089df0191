#pragma once

#include "loop/loop.h"

// The gradients of reductions that take more than a line. Each has the shape of `x`, and can be
// differentiated again. None reads the reduction's result, which was rounded, and may come from another
// computation of `x`.

namespace snug::detail {

/// For `max` or `min`: `g` in equal shares at the extremes of `x`, or at its NaNs, and 0 elsewhere.
Tensor share_among_extremes(loop::Reduction reduction, const Tensor& x, const Tensor& g,
                            const std::vector<int64_t>& axes);

/// For each element, the product of the others.
Tensor products_of_others(const Tensor& x, const std::vector<int64_t>& axes);

/// The softmax, in the compute dtype. It is 0 where all are -inf, and is shared among those that are +inf.
Tensor slopes_of_logsumexp(const Tensor& x, const std::vector<int64_t>& axes);

}  // namespace snug::detail
