#pragma once

#include <snug/io.h>

namespace example {

/// The defaults are those of the smallest HyenaDNA model.
struct HyenaConfig {
  int64_t width = 128;
  int64_t layers = 2;
  /// Of the activations. Weights and filters are f32.
  snug::DType dtype = snug::f32;
};

/// A language model whose layers mix positions by a gated convolution as long as the sequence. A small
/// network computes each filter from the positions, so the number of weights does not depend on the length.
struct Hyena {
  HyenaConfig config;
  snug::TensorMap weights;

  /// Random weights on the default device.
  explicit Hyena(const HyenaConfig& settings);

  /// The mean cross-entropy, for tokens and labels of (batch, length).
  snug::Tensor loss(const snug::Tensor& tokens, const snug::Tensor& labels) const;
};

}  // namespace example
