#include "verify/scale.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace snug::detail {

double root_mean_square(std::span<const double> values) {
  long double squares = 0;
  double count = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    squares += static_cast<long double>(value) * value;
    ++count;
  }
  return count > 0 ? static_cast<double>(std::sqrt(squares / count)) : 0;
}

double robust_scale(std::span<const double> values) {
  // Counting by exponent takes one pass, where quantiles would take a sort.
  constexpr int fraction_bits = 52;
  constexpr int exponent_bias = 1023;
  std::array<double, 2 * exponent_bias + 1> counts{};
  double total = 0;
  for (const double value : values) {
    if (value == 0 || !std::isfinite(value)) continue;
    ++counts[std::bit_cast<uint64_t>(std::abs(value)) >> fraction_bits];
    ++total;
  }
  double scale = root_mean_square(values);
  double below = 0;
  for (int exponent = 0; exponent < std::ssize(counts); ++exponent) {
    below += counts[exponent];
    if (counts[exponent] > 0)
      scale = std::min(scale, std::ldexp(total / below, exponent - exponent_bias + 1));
  }
  return scale;
}

}  // namespace snug::detail
