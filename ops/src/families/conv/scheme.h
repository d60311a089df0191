#pragma once

#include "conv/problem.h"

namespace snug::conv {

/// Which of our kernels does a problem, and with what tiles.
struct Scheme {
  bool is_depthwise = false;
  /// Its own constants, and the line that includes it.
  std::string source;
  int threads = 0;
  /// For each part of the weights' sums.
  int64_t blocks = 0;
  /// How many parts fill a large GPU, each with enough to do.
  int64_t parts = 1;
  /// Those of all its threads, roughly.
  double instructions = 0;
};

Scheme scheme_for(const Problem& problem, int sm = 90);

/// Of the operand whose accesses matter most.
bool is_channels_last(const Problem& problem);
/// Whether 32 bits hold every offset, count and padded position, with room for a tile beyond the end.
bool fits_32_bits(const Problem& problem);

}  // namespace snug::conv
