#pragma once

#include "attention/problem.h"

namespace snug::reference {

/// Either pass, by the textbook's formulas on whole rows of scores. The backward pass finds the softmax
/// again, and trusts neither `out` nor `log_sum_exp`.
void attention(const attend::Problem& host);

}  // namespace snug::reference
