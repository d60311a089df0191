#pragma once

#include <array>

#include "fusion/heavy_op.h"

namespace snug::conv {

/// A convolution ties three tensors together: x (batch, channels, height, width), w (outputs, channels in a
/// group, height, width) and y (batch, outputs, height, width). A pass finds one from the other two, which
/// are its inputs in that order. In the passes for x and w, y stands for its gradient, and so does the
/// result.
enum class Pass : uint8_t { x, w, y };

/// How the kernel moves along one axis.
struct Window {
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding_before = 0;
  int64_t padding_after = 0;
};

/// What a convolution op is, apart from its operands.
struct Settings {
  Pass pass = Pass::y;
  /// Down, and across.
  std::array<Window, 2> windows;
  bool tf32 = false;
  bool winograd = false;
  bool deterministic = false;
  /// An eager program may meet many sizes, so it has no kernel compiled where cuDNN has one.
  bool is_eager = false;

  std::string key() const;
};

struct Problem : Settings {
  Problem(const Settings& settings, const Operands& operands);
  /// Its result is the epilogue's output, if there is one.
  Problem(const Settings& settings, const loop::Fused& fused);

  DType dtype() const { return images().dtype(); }
  bool uses_tensor_cores() const { return itemsize(dtype()) == 2 || tf32; }
  int64_t groups() const { return x.shape(1) / w.shape(1); }
  int64_t taps() const { return w.shape(2) * w.shape(3); }
  const Tensor& result() const { return pass == Pass::x ? x : pass == Pass::w ? w : y; }
  /// The input that is not the weights, or for their pass x.
  const Tensor& images() const { return pass == Pass::x ? y : x; }
  /// Whether cuDNN's tiles would be nearly empty, so that our kernel is the faster.
  bool has_few_channels() const;
  /// The K of its implicit GEMM: the products that are summed for an element of the result, at most.
  int64_t k() const;

  Tensor x, w, y;
};

/// With no gaps.
Layout packed_layout(const Shape& shape, bool channels_last);
bool is_packed(const Tensor& t, bool channels_last);

/// Whether an output sees one channel, with few taps: too little work for a matrix product.
bool is_depthwise(const Shape& weight, int64_t channels);

}  // namespace snug::conv
