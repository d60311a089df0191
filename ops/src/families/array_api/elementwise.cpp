#include <snug/array_api.h>

#include <cmath>

#include "core/tracer.h"
#include "pointwise/table.h"

namespace snug::array_api {
namespace {

using pointwise::apply;

/// For operands in a wider dtype, whose own next value would round back. The step is between a half and one
/// and a half of the gap, wherever `a` lies between two powers of two.
Tensor next_by_rounding(const Tensor& a, const Tensor& b, DType dtype) {
  const FloatInfo info = finfo(dtype);
  const Tensor step = maximum(abs(a) * (0.625 * info.eps), info.smallest_normal * info.eps);
  const Tensor moved = where(isinf(a), info.max, abs(where(a < b, a + step, a - step)));
  return where(a == b, b, where(isnan(b), b, copysign(moved, where(a == 0, b, a)))).to(dtype);
}

}  // namespace

Tensor add(const Operand& a, const Operand& b) { return a + b; }
Tensor subtract(const Operand& a, const Operand& b) { return a - b; }
Tensor multiply(const Operand& a, const Operand& b) { return a * b; }
Tensor divide(const Operand& a, const Operand& b) { return a / b; }
Tensor negative(const Arg& x) { return -x; }
Tensor positive(const Arg& x) { return clone(x); }
Tensor equal(const Operand& a, const Operand& b) { return a == b; }
Tensor not_equal(const Operand& a, const Operand& b) { return a != b; }
Tensor less(const Operand& a, const Operand& b) { return a < b; }
Tensor less_equal(const Operand& a, const Operand& b) { return a <= b; }
Tensor greater(const Operand& a, const Operand& b) { return a > b; }
Tensor greater_equal(const Operand& a, const Operand& b) { return a >= b; }
Tensor bitwise_and(const Operand& a, const Operand& b) { return a & b; }
Tensor bitwise_or(const Operand& a, const Operand& b) { return a | b; }
Tensor bitwise_xor(const Operand& a, const Operand& b) { return a ^ b; }
Tensor bitwise_invert(const Arg& x) { return ~x; }
Tensor bitwise_left_shift(const Operand& a, const Operand& count) { return apply("left_shift", {a, count}); }
Tensor bitwise_right_shift(const Operand& a, const Operand& count) {
  return apply("right_shift", {a, count});
}
Tensor logical_xor(const Arg& a, const Arg& b) { return a.to(boolean) != b.to(boolean); }

Tensor acosh(const Arg& x) { return apply("acosh", {x}); }
Tensor asinh(const Arg& x) { return apply("asinh", {x}); }
Tensor atanh(const Arg& x) { return apply("atanh", {x}); }
Tensor copysign(const Operand& a, const Operand& b) { return apply("copysign", {a, b}); }
Tensor hypot(const Operand& a, const Operand& b) { return apply("hypot", {a, b}); }
Tensor logaddexp(const Operand& a, const Operand& b) { return apply("logaddexp", {a, b}); }
Tensor signbit(const Arg& x) { return is_inexact(x.dtype()) ? apply("signbit", {x}) : x < 0; }

Tensor nextafter(const Operand& a, const Operand& b) {
  const DType dtype = pointwise::operand_dtype(pointwise::row("nextafter"), {a, b});
  if (dtype == f64) return apply("nextafter", {a, b});
  const Device device = !a.is_scalar()   ? a.tensor().device()
                        : !b.is_scalar() ? b.tensor().device()
                                         : default_device();
  const auto as_tensor = [&](const Operand& x) {
    return x.is_scalar() ? full({}, x.scalar(), dtype, device) : x.tensor().to(dtype);
  };
  const DType wide = dtype == f32 ? f64 : f32;
  const Tensor from = as_tensor(a), to = as_tensor(b);
  return detail::differentiable(
      {from}, [&] { return next_by_rounding(from.to(wide), to.to(wide), dtype); },
      [](const Backward& backward) { return backward.grads; });
}

}  // namespace snug::array_api
