#pragma once

#include "fft/fused/passes.h"

namespace snug::fourier {

/// A convolution as its kernels see it. It is done in two steps, either of which may be left out: kernels
/// become spectra, and spectra filter signals.
struct Filter {
  DType real;
  int64_t size;
  RowOrder order;
  /// Absent if the spectra are an input.
  std::optional<Side> kernel;

  /// Absent if the spectra are the output.
  struct Signals {
    Side signal;
    Side output;
    int64_t segments;
    bool correlates;
  };
  std::optional<Signals> signals;
  size_t spectra_slot = 0;

  int64_t frame_bytes() const { return size * itemsize(real); }
  int64_t frames_per_channel() const { return signals ? checked_mul(order.batch(), signals->segments) : 1; }
  /// The same on every GPU, so it counts on a split wherever one of them needs it.
  int64_t workspace(int64_t limit) const;
};

std::unique_ptr<Launch> prepare_filter(const Filter& filter, int64_t split_rows, const Operands& operands,
                                       const Target& target);

}  // namespace snug::fourier
