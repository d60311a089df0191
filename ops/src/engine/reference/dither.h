#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

// Stochastic rounding, as codegen/kernels/dither.cuh defines it.

namespace snug::reference {

inline int64_t dither(int64_t position, int64_t key) {
  constexpr uint64_t words = uint64_t{1} << 32;
  uint64_t x = (static_cast<uint64_t>(position) + static_cast<uint64_t>(key)) % words;
  x = (x ^ (x / 0x10000)) * 0x85EBCA6B % words;
  x = (x ^ (x / 0x2000)) * 0xC2B2AE35 % words;
  return static_cast<int64_t>(x / 0x10000);
}

/// Rounds to a format with `digits` bits of precision whose smallest step is 2^`least_exponent`.
inline double dithered(double value, double dither, int digits, int least_exponent) {
  if (value == 0 || !std::isfinite(value)) return value;
  const int exponent = std::max(std::ilogb(value) + 1 - digits, least_exponent);
  const double steps = std::floor(std::ldexp(std::abs(value), -exponent) + dither / 0x10000);
  return std::copysign(std::ldexp(steps, exponent), value);
}

}  // namespace snug::reference
