#pragma once

#include <snug/op.h>

#include <cstdint>
#include <random>

namespace snug::detail {

/// A way to move the float inputs of each op, to see how far that moves a result.
struct Nudge {
  /// It picks each value's direction. The nudges of one kind are numbered from 0.
  uint64_t number = 0;
  double roundings = 1;
  /// If set, each element moves by its own share, of up to `scatter_share`, and not by roundings. That shows
  /// how large the terms are that make up each element of a result.
  bool scatters = false;
  /// If set, a step's or a kernel's 16-bit inputs stay as they are. Being exact, they cannot bias a result.
  bool spares_exact_inputs = false;
};

/// Enough to survive a rounding to bf16.
inline constexpr double scatter_share = 0x1p-5;

// The tensors here hold floats, on the CPU.

/// Moved by roundings. Equal values move the same way, so that ops which compare them still find them equal.
Tensor nudged(const Tensor& t, const Nudge& nudge);

/// A loop in which the result of each library function, and each term of a sum, moves by roundings. That
/// shows cancellation inside a fused kernel, as in 1 - tanh(x)^2, which no nudge of its inputs would. Any
/// other node is returned as it is.
Node with_nudged_arithmetic(const Node& node, const Nudge& nudge);

/// Each element moved by a random share of itself.
Tensor scattered(const Tensor& t, std::mt19937_64& random);

/// Each element moved by a random share of the tensor's robust scale.
Tensor with_noise(const Tensor& t, std::mt19937_64& random);

}  // namespace snug::detail
