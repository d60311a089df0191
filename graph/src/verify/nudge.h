#pragma once

#include <cstdint>

namespace snug::detail {

/// A way to move the float inputs of each op, to see how far that moves a result.
struct Nudge {
  /// It picks each value's direction. The nudges of one kind are numbered from 0.
  uint64_t number = 0;
  double roundings = 1;
  /// If set, each element moves by its own share, of up to `scatter_share`, and not by roundings. That shows
  /// how large the terms are that make up each element of a result.
  bool scatters = false;
};

/// Enough to survive a rounding to bf16.
inline constexpr double scatter_share = 0x1p-5;

}  // namespace snug::detail
