#pragma once

#include <snug/tensor.h>

#include <optional>

namespace snug {

struct CachedAttentionOptions {
  /// What the scores are multiplied by. By default, one over the square root of the head size.
  std::optional<double> scale;
  /// If given, `q` and `k` are first turned by their positions, as `nn::rotary_embedding` does.
  Tensor rotary_frequencies;
};

/// Writes `k` and `v` into the caches `keys` and `values` from row `position` on, and returns the causal
/// attention of `q` over the caches up to there. Later rows are neither read nor written.
///
/// `q`, `k` and `v` are as for `attention`, with a row for each new token. The caches have the shapes of `k`
/// and `v`, but for their number of rows. `position` is an integer on the device, of shape () or (batch), so
/// one captured step serves every position. A token that falls outside the caches throws IndexError, at the
/// next wait on a GPU, and nothing of its sequence is written.
///
/// The heads of the result lie side by side in memory. It has no gradient.
Tensor cached_attention(const Arg& q, const Tensor& k, const Tensor& v, const Tensor& keys,
                        const Tensor& values, const Tensor& position,
                        const CachedAttentionOptions& options = {});

}  // namespace snug
