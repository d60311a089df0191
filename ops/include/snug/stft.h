#pragma once

#include <snug/windows.h>

#include <optional>

// The short-time Fourier transform and its inverse, as PyTorch defines them. Like the FFTs, they compute in
// f32. Sizes that do not fit throw ShapeError.

namespace snug::nn {

struct StftOptions {
  /// By default a quarter of `n_fft`.
  std::optional<int64_t> hop_length;
  /// Real, of at most `n_fft` samples, and centred in a frame. By default `n_fft` ones.
  Tensor window;
  /// Pads the signal by half a frame at both ends, so that frame `t` is centred on sample `t * hop_length`.
  bool center = true;
  /// With what `stft` pads. `std::nullopt` is zeros.
  std::optional<PadMode> pad_mode = PadMode::reflect;
  /// Scales the spectrum by `1 / sqrt(n_fft)`.
  bool normalized = false;
  /// The signal is real, and only the frequencies 0 to `n_fft / 2` are kept.
  bool onesided = true;
};

/// From (..., samples) to c64 (..., frequencies, frames), with the frequencies last in memory.
Tensor stft(const Arg& x, int64_t n_fft, const StftOptions& options = {});

/// The signal that `stft` with these options came from, cut or padded with zeros to `length`. It is f32 if
/// `onesided`, and otherwise c64. A sample at which all the windows are zero is not finite.
Tensor istft(const Arg& spectrum, int64_t n_fft, const StftOptions& options = {},
             std::optional<int64_t> length = {});

}  // namespace snug::nn
