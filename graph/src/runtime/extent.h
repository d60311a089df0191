#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace snug::detail {

/// How an axis of a step's output follows the size of its inputs: `count` elements for every `per` of it.
struct Extent {
  /// What becomes of a size that `per` does not divide.
  enum class Rounding : uint8_t { down, up, unknown };

  int64_t count;
  /// 0 for an axis that has `count` elements at any size.
  int64_t per = 0;
  Rounding rounding = Rounding::unknown;

  /// Nothing if it would have to round in an unknown way.
  std::optional<int64_t> at(int64_t size) const;
};

/// For some positive sizes, the elements of an axis.
using ExtentSamples = std::map<int64_t, int64_t>;

/// A constant or an exact proportion that gives all of the samples.
std::optional<Extent> exact_extent(const ExtentSamples& samples);
/// The same, or else the finest proportion that gives them when it is rounded.
std::optional<Extent> rounded_extent(const ExtentSamples& samples);

}  // namespace snug::detail
