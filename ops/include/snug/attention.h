#pragma once

#include <snug/tensor.h>

#include <optional>

namespace snug {

struct AttentionOptions {
  /// No query sees a key that comes after it. The last query is at the last key's position, so fewer queries
  /// than keys continue a cached sequence.
  bool causal = false;
  /// Broadcast to (batch, heads, queries, keys). Either boolean, and true where the query may see the key, or
  /// floating, and added to the scores. It may be combined with `causal`.
  Tensor mask;
  /// What the scores are multiplied by. By default, one over the square root of the head size.
  std::optional<double> scale;
  /// Bounds each scaled score `x` as `softcap * tanh(x / softcap)`, before the mask.
  std::optional<double> softcap;
  /// The probability that a weight is zeroed after the softmax, rounded to a multiple of 2^-16. The others
  /// are scaled up to keep the mean. It takes one draw from the generator.
  double dropout = 0;
  /// Lets f32 factors be rounded to TF32 (10 bits of mantissa), on sm_80 and later.
  bool tf32 = false;
};

/// `softmax(scale * q k^T + mask) v`, without ever holding all the scores.
///
/// `q` is (batch, heads, queries, size), `k` (batch, key heads, keys, size) and `v` (batch, key heads, keys,
/// value size), of one floating dtype and any strides. With fewer key heads, each serves a run of consecutive
/// query heads. A query that may see no key gives zeros.
///
/// The result is (batch, heads, queries, value size). Its heads lie side by side in memory if those of `q`
/// do, so that merging them again is a view.
Tensor attention(const Arg& q, const Tensor& k, const Tensor& v, const AttentionOptions& options = {});

}  // namespace snug
