#include "reduce/row_math.h"

#include <bit>
#include <cmath>
#include <limits>
#include <utility>

namespace snug::loop {
namespace {

/// The largest number of `x`'s dtype, to the power `share`, as a power of two. Scaling by it is exact.
double part_of_range(Value x, double share) {
  const int exponent =
      x.dtype() == f64 ? std::numeric_limits<double>::max_exponent : std::numeric_limits<float>::max_exponent;
  return std::ldexp(1.0, static_cast<int>(exponent * share));
}

Value sum_of(Value x) { return reduce(Reduction::sum, x); }
Value squared(Value x) { return x * x; }

/// Two sums of f32 travel as one complex number, so that the threads of a row wait for each other only once.
std::pair<Value, Value> sums_of(Value a, Value b) {
  if (a.dtype() != f32) return {sum_of(a), sum_of(b)};
  const Value both = sum_of(apply("complex", {a.to(c64), b.to(c64)}));
  return {both.to(f32), apply("imag", {both})};
}

}  // namespace

Value choose(Value condition, Value if_true, Value if_false) {
  return apply("where", {condition.to(if_true.dtype()), if_true, if_false});
}

Value log_sum_of_exps(Value shifted) {
  const Value one = shifted.constant(1);
  const Value power = apply("exp", {shifted});
  const Value whole = apply("equal", {power, one}).to(power.dtype());
  const auto [fractions, ones] = sums_of(power - whole, whole);
  return apply("log1p", {fractions + (ones - one)});
}

Value inverse_root_mean_square(Value x, int64_t length, Value epsilon, double eps) {
  // Summing at two scales at once takes one pass. Any usual `eps` outweighs the squares that underflow.
  if (x.dtype() == f32 && eps >= part_of_range(x, -0.75)) {
    const Value sums = sum_of(apply("two_squares", {x.to(c64)}));
    return apply("inverse_rms", {sums, sums.constant(length), epsilon.to(c64)});
  }
  const Value largest =
      apply("maximum", {reduce(Reduction::max, apply("abs", {x})), apply("sqrt", {epsilon})});
  const Value unit = apply("minimum", {largest, x.constant(part_of_range(x, 0.75))});
  return apply("rsqrt", {sum_of(squared(x / unit)) / length + epsilon / unit / unit}) / unit;
}

Value variance(Value x, int64_t length, double freedom) {
  if (length == 1) return (x - x) / freedom;
  // At this scale the sum overflows only if the variance does. Variances within a factor of `length` of the
  // smallest normal number lose bits instead.
  const double scale = std::ldexp(0.5, -static_cast<int>(std::bit_width<uint64_t>(length)) / 2);
  return reduce(Reduction::deviance, x * scale) / (freedom * scale * scale);
}

}  // namespace snug::loop
