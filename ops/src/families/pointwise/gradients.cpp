#include "pointwise/gradients.h"

#include <snug/pointwise.h>

#include <numbers>

#include "core/tracer.h"

namespace snug::pointwise {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

/// For a slope that is constant beyond `limit`, even in f64. Further out its formula would multiply a
/// vanished exponential by a power that has overflowed.
Tensor within(double limit, const Tensor& x) { return clip(x, -limit, limit); }

}  // namespace

Tensor in_range_for(const Tensor& operand, const Tensor& g) {
  const bool is_broadcast = operand.size() < g.size() || operand.layout().overlaps_itself();
  return g.dtype() == f16 && is_broadcast ? g.to(f32) : g;
}

Tensor scaled_power(const Tensor& base, const Tensor& exponent, const Tensor& factor) {
  return apply("scaled_power", {base, exponent, factor});
}

Tensor slope_by_exponent(const Tensor& base, const Tensor& exponent) {
  const Tensor is_flat = (base == 0) | (pow(base, exponent) == 0);
  const Tensor regular = where(is_flat, 1, base);
  return pow(regular, where(is_flat, 0, exponent)) * log(regular);
}

Tensor slope_of_angle(const Tensor& y, const Tensor& x) {
  // Dividing by it keeps the squares in range. It cancels, so no gradient need pass through it.
  const Tensor size = detail::differentiable(
      {}, [&] { return maximum(abs(x), abs(y)); }, [](const Backward&) { return std::vector<Tensor>{}; });
  const Tensor is_flat = (size == 0) | isinf(size);
  const Tensor unit = where(is_flat, 1, size);
  const Tensor along = where(is_flat, 0, x) / unit;
  const Tensor across = where(is_flat, 1, y) / unit;
  return along / (square(along) + square(across)) / unit;
}

Tensor direction(const Tensor& x) {
  if (is_floating(x.dtype())) return sign(x);
  const Tensor is_zero = x == 0;
  const Tensor regular = where(is_zero, 1, x);
  return where(is_zero, 0, regular / abs(regular));
}

Tensor slope_of_asin(const Tensor& x) { return rsqrt(apply("one_minus_square", {x})); }

Tensor slope_of_atan(const Tensor& x) {
  const Tensor is_flat = isinf(x);
  return where(is_flat, 0, reciprocal(square(where(is_flat, 0, x)) + 1));
}

Tensor slope_of_erf(const Tensor& x) { return exp(-square(within(30, x))) * (2 * inv_sqrtpi); }

Tensor slope_of_silu(const Tensor& x) { return apply("silu_slope", {x}); }

Tensor curvature_of_silu(const Tensor& x) {
  const Tensor a = within(800, x);
  const Tensor s = sigmoid(a);
  const Tensor rest = sigmoid(-a);
  return s * rest * (a * (rest - s) + 2);
}

Tensor slope_of_gelu(const Tensor& x) {
  const Tensor a = within(40, x);
  return erf(a * (1 / sqrt2)) * 0.5 + 0.5 + a * exp(square(a) * -0.5) * (inv_sqrtpi / sqrt2);
}

Tensor slope_of_gelu_tanh(const Tensor& x) { return apply("gelu_tanh_slope", {x}); }

Tensor curvature_of_gelu_tanh(const Tensor& x) {
  constexpr double linear = 2 * sqrt2 * inv_sqrtpi;
  constexpr double cubic = linear * 0.044715;
  const Tensor a = within(30, x);
  const Tensor u = a * (square(a) * cubic + linear);
  const Tensor s = sigmoid(u);
  const Tensor rest = sigmoid(-u);
  const Tensor slope = square(a) * (3 * cubic) + linear;
  return s * rest * (a * square(slope) * (rest - s) + square(a) * (12 * cubic) + 2 * linear);
}

}  // namespace snug::pointwise
