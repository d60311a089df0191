#pragma once

#include "loop/builder.h"

// Formulas over the rows of a loop, in forms that neither cancel nor leave the range of f32 or f64.

namespace snug::loop {

/// `where`, for a boolean condition.
Value choose(Value condition, Value if_true, Value if_false);

/// `log(sum(exp(shifted)))`, for a row whose largest value is 0. The 1 that this value contributes is kept
/// out of the sum, where it would swallow the small terms that make up the whole result.
Value log_sum_of_exps(Value shifted);

/// `1 / sqrt(mean(x^2) + eps)`, whatever the size of the squares. `epsilon` holds `eps`.
Value inverse_root_mean_square(Value x, int64_t length, Value epsilon, double eps);

/// The squared distances from the mean, summed and divided by `freedom`. Equal values give exactly 0.
Value variance(Value x, int64_t length, double freedom);

}  // namespace snug::loop
