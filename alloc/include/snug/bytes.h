#pragma once

#include <snug/error.h>

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

namespace snug {

/// A budget that never binds.
inline constexpr int64_t unlimited = std::numeric_limits<int64_t>::max();

/// `a + b`, or ShapeError if that overflows.
constexpr int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw ShapeError("a size or offset overflows 64 bits");
  return sum;
}

/// `a * b`, or ShapeError if that overflows.
constexpr int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw ShapeError("a size or offset overflows 64 bits");
  return product;
}

/// For `a >= 0` and `b > 0`.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t b) { return checked_mul(ceil_div(a, b), b); }

inline namespace literals {
constexpr int64_t operator""_KiB(unsigned long long n) { return checked_mul(static_cast<int64_t>(n), 1024); }
constexpr int64_t operator""_MiB(unsigned long long n) { return checked_mul(operator""_KiB(n), 1024); }
constexpr int64_t operator""_GiB(unsigned long long n) { return checked_mul(operator""_MiB(n), 1024); }
}  // namespace literals

/// "1.50 GiB", "512 B" or "unlimited".
std::string format_bytes(int64_t bytes);

/// Reads a size such as "24GiB", "1.5 GB" or "4096". Throws Error for anything else.
int64_t parse_bytes(std::string_view text);

}  // namespace snug
