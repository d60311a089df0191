#pragma once

#include "pointwise/table.h"

// The gradients of the table that do not fit into a row. Each has its limit at a singular point, and can be
// differentiated there again. For that an operand is replaced before the formula sees it: replacing only the
// result would leave 0 times infinity in the next gradient.

namespace snug::pointwise {

/// `g`, but in f32 if it is f16 and `operand` was broadcast. The terms of that operand's gradient are then
/// still to be summed, and each alone may be outside the range of f16.
Tensor in_range_for(const Tensor& operand, const Tensor& g);

/// `factor * pow(base, exponent)`, and 0 if either of the two is, whatever the other.
Tensor scaled_power(const Tensor& base, const Tensor& exponent, const Tensor& factor);
/// The derivative of `pow` by its exponent.
Tensor slope_by_exponent(const Tensor& base, const Tensor& exponent);

/// `x / (x^2 + y^2)`, the derivative of `atan2(y, x)` by `y`. It is 0 at the origin and at infinity.
Tensor slope_of_angle(const Tensor& y, const Tensor& x);
/// `x / abs(x)`, and 0 at 0.
Tensor direction(const Tensor& x);
/// `1 / sqrt(1 - x^2)`.
Tensor slope_of_asin(const Tensor& x);

Tensor slope_of_atan(const Tensor& x);
Tensor slope_of_erf(const Tensor& x);
Tensor slope_of_silu(const Tensor& x);
Tensor slope_of_gelu(const Tensor& x);
Tensor slope_of_gelu_tanh(const Tensor& x);

/// Second derivatives.
Tensor curvature_of_silu(const Tensor& x);
Tensor curvature_of_gelu_tanh(const Tensor& x);

}  // namespace snug::pointwise
