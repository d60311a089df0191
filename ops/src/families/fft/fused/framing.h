#pragma once

#include <optional>

#include "fft/convolution.h"

// How a convolution along one axis is cut into cyclic ones of a power-of-two size. It does not depend on the
// device.

namespace snug::fourier {

/// Sample i of segment s is element `i + shift + s * step` of a row, if `begin <= i < end` and the row has
/// such an element. Other samples read as zero and are not written. A periodic row goes on for one more
/// length either way.
struct Placement {
  int64_t length;
  int64_t shift = 0;
  int64_t step = 0;
  int64_t begin = 0;
  int64_t end = length;
  bool periodic = false;

  /// Whether samples 2i and 2i + 1 are always two such elements, or both absent.
  bool keeps_pairs() const { return (length | shift | step | begin | end) % 2 == 0; }
};

struct Framing {
  /// The transform's, in samples.
  int64_t size;
  int64_t segments;
  Placement signal;
  Placement kernel;
  Placement output;
};

/// The cheapest framing in which the kernel is whole: one frame, or overlap-save. Empty if the kernel is too
/// long for any transform up to `largest`.
std::optional<Framing> frame_filter(const Convolution& convolution, const Lengths& lengths, int64_t largest);

/// The cheapest framing of a correlation in which the output is whole, and is the sum over the segments.
std::optional<Framing> frame_sum(const Convolution& correlation, const Lengths& lengths, int64_t largest);

}  // namespace snug::fourier
