#include "runtime/extent.h"

#include <snug/bytes.h>

#include <algorithm>
#include <numeric>

namespace snug::detail {
namespace {

bool gives(const Extent& extent, const ExtentSamples& samples) {
  return std::ranges::all_of(samples,
                             [&](const auto& sample) { return extent.at(sample.first) == sample.second; });
}

}  // namespace

std::optional<int64_t> Extent::at(int64_t size) const {
  if (per == 0) return count;
  if (size % per != 0 && rounding == Rounding::unknown) return {};
  return checked_mul(count, rounding == Rounding::up ? ceil_div(size, per) : size / per);
}

std::optional<Extent> exact_extent(const ExtentSamples& samples) {
  const auto [size, elements] = *samples.rbegin();
  const int64_t common = std::gcd(size, elements);
  for (const Extent& extent : {Extent{elements}, Extent{elements / common, size / common}}) {
    if (gives(extent, samples)) return extent;
  }
  return {};
}

std::optional<Extent> rounded_extent(const ExtentSamples& samples) {
  if (const auto exact = exact_extent(samples); exact && exact->per <= 1) return exact;
  constexpr int64_t coarsest = 1 << 16;
  const auto [size, elements] = *samples.rbegin();
  for (int64_t per = 2; per <= std::min(size, coarsest); ++per) {
    for (const Extent::Rounding rounding : {Extent::Rounding::down, Extent::Rounding::up}) {
      const Extent extent{elements / Extent{1, per, rounding}.at(size).value(), per, rounding};
      if (gives(extent, samples)) return extent;
    }
  }
  return {};
}

}  // namespace snug::detail
