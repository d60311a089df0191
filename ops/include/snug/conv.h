#pragma once

#include <snug/per_axis.h>
#include <snug/tensor.h>

#include <optional>

// The convolutions of neural networks, as PyTorch defines them: the kernel is not flipped, and the padding is
// zeros. For long kernels see fft_conv. Operands are floating, of any strides, and are promoted to one dtype.
// Sums are kept in f32 at least. Scratch memory stays within WorkspaceLimits::conv.

namespace snug {

/// Two numbers, or one for both.
struct IntPair {
  constexpr IntPair(int64_t both) : first(both), second(both) {}  // NOLINT(google-explicit-constructor)
  constexpr IntPair(int64_t a, int64_t b) : first(a), second(b) {}

  int64_t first;
  int64_t second;
};

struct Conv1dOptions {
  int64_t stride = 1;
  /// {before, after}. `{kernel size - 1, 0}` makes the convolution causal.
  IntPair padding = 0;
  int64_t dilation = 1;
  /// The channels form this many groups, and an output sees only the inputs of its own.
  int64_t groups = 1;
  /// Lets f32 operands be rounded to TF32, as in MatmulOptions.
  bool tf32 = false;
  /// PyTorch's "same": pads so that the length stays, with an odd zero at the end. It takes the place of
  /// `padding`, and needs a stride of 1.
  bool same_padding = false;
  /// Lets cuDNN run an f32 convolution and its gradients by Winograd's transform or an FFT. Those do less
  /// arithmetic, but round more, and spread a NaN or a huge value to outputs that it has no part in.
  bool winograd = false;
};

/// Each pair is {height, width}.
struct Conv2dOptions {
  IntPair stride = 1;
  /// On both sides, unless there is `padding_after`.
  IntPair padding = 0;
  IntPair dilation = 1;
  int64_t groups = 1;
  bool tf32 = false;
  /// Below and to the right.
  std::optional<IntPair> padding_after = std::nullopt;
  bool same_padding = false;
  bool winograd = false;
};

/// `x` is (batch, channels, length), `weight` (outputs, channels / groups, kernel size) and `bias` (outputs,)
/// or `{}`. The result is (batch, outputs, new length), with its channels last in memory if those of `x` are.
Tensor conv1d(const Arg& x, const Tensor& weight, const Tensor& bias = {}, const Conv1dOptions& options = {});

/// The same for `x` of (batch, channels, height, width) and a kernel with two axes.
Tensor conv2d(const Arg& x, const Tensor& weight, const Tensor& bias = {}, const Conv2dOptions& options = {});

namespace nn {

/// As Conv2dOptions, for {depth, height, width}.
struct Conv3dOptions {
  PerAxis<> stride = 1;
  PerAxis<> padding = 0;
  PerAxis<> dilation = 1;
  int64_t groups = 1;
  bool tf32 = false;
  PerAxis<> padding_after;
  bool same_padding = false;
  bool winograd = false;
};

/// The same for `x` of (batch, channels, depth, height, width). It holds a copy of `x` for each tap in depth.
Tensor conv3d(const Arg& x, const Tensor& weight, const Tensor& bias = {}, const Conv3dOptions& options = {});

/// Those of the convolution that is transposed.
struct ConvTransposeOptions {
  PerAxis<> stride = 1;
  /// Cut from both sides of the result.
  PerAxis<> padding = 0;
  /// Added to the end of the result. It is less than the stride, or than the dilation.
  PerAxis<> output_padding = 0;
  PerAxis<> dilation = 1;
  int64_t groups = 1;
  bool tf32 = false;
  bool winograd = false;
};

/// A convolution's gradient for its input. `weight` is (channels, outputs / groups, kernel size), and a
/// length becomes `(length - 1) * stride - 2 * padding + dilation * (kernel size - 1) + output_padding + 1`.
Tensor conv_transpose1d(const Arg& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose2d(const Arg& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});

}  // namespace nn

}  // namespace snug
