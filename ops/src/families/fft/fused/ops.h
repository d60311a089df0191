#pragma once

#include <memory>
#include <optional>

#include "fft/convolution.h"

// The ops of snug's own kernels, for real convolutions along one axis. The first two functions look only at
// shapes and dtypes, and give null where their op does not apply.

namespace snug::fourier {

/// Takes the signal and the kernel; and if `split_rows` is given, the kernel's spectrum with that layout.
std::shared_ptr<const Op> filter_op(const Convolution& convolution, const ConvOperands& operands,
                                    std::optional<int64_t> split_rows);

/// For a correlation whose output sums over some leading axes, or is shorter than its kernel. That is what a
/// kernel's gradient is.
std::shared_ptr<const Op> correlation_sum_op(const Convolution& convolution, const ConvOperands& operands);

struct Spectrum {
  Tensor bins;
  /// The bins are in the order in which a transform that is split into so many rows makes them.
  int64_t split_rows;
};

/// What filter_op would make of `kernel`. Throws ShapeError if it is too long for that op.
Spectrum make_spectrum(const Convolution& convolution, const Lengths& lengths, const Tensor& kernel);

}  // namespace snug::fourier
