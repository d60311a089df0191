#pragma once

#include <span>

// How large the elements of a tensor typically are. Values that are not finite do not count.

namespace snug::detail {

double root_mean_square(std::span<const double> values);

/// The root mean square, unless that is set by values far above the others: if a share p of the values other
/// than 0 is below some size, it is at most that size over p. So it is near the root mean square of a bell
/// curve, and near the size of the scores in a matrix that is half masked with -1e9.
double robust_scale(std::span<const double> values);

}  // namespace snug::detail
