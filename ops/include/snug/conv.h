#pragma once

#include <snug/tensor.h>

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
};

/// Each pair is {height, width}. Padding is added on both sides.
struct Conv2dOptions {
  IntPair stride = 1;
  IntPair padding = 0;
  IntPair dilation = 1;
  int64_t groups = 1;
  bool tf32 = false;
};

/// `x` is (batch, channels, length), `weight` (outputs, channels / groups, kernel size) and `bias` (outputs,)
/// or `{}`. The result is (batch, outputs, new length), with its channels last in memory if those of `x` are.
Tensor conv1d(const Arg& x, const Tensor& weight, const Tensor& bias = {}, const Conv1dOptions& options = {});

/// The same for `x` of (batch, channels, height, width) and a kernel with two axes.
Tensor conv2d(const Arg& x, const Tensor& weight, const Tensor& bias = {}, const Conv2dOptions& options = {});

}  // namespace snug
