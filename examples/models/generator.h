#pragma once

#include <snug/buckets.h>
#include <snug/sampling.h>

#include <functional>

#include "models/decoder.h"

namespace example {

struct GeneratorOptions {
  /// Fewer are made if the model runs out of positions.
  int64_t max_tokens = 128;
  snug::SamplingOptions sampling;
  /// The most tokens of the prompt that run at once.
  int64_t chunk = 512;
  int64_t budget = snug::unlimited;
  /// Divides the positive scores of the tokens so far, the prompt's too, and multiplies their negative ones.
  double repetition_penalty = 1;
};

/// Continues one prompt. The position, the last token and the sampling are on the device, so that one graph
/// makes every token, and the host only reads them.
class Generator {
 public:
  /// Makes the cache and captures the graphs. Throws snug::Error if the model cannot take the prompt, and
  /// snug::OutOfMemory.
  Generator(const Decoder& model, std::vector<int64_t> prompt, const GeneratorOptions& options);

  /// The positions that its cache would have. It checks the prompt too, and takes no memory.
  static int64_t cache_capacity(const Decoder& model, const std::vector<int64_t>& prompt,
                                const GeneratorOptions& options);

  /// How many tokens `run` makes, unless it is stopped.
  int64_t most_tokens() const { return most_tokens_; }
  snug::PoolStats memory() const { return pool_.stats(); }

  /// Gives `take` each new token, until it returns false.
  void run(const std::function<bool(int64_t)>& take) const;

 private:
  /// Returns the first new token.
  snug::Tensor prefill() const;

  std::vector<int64_t> prompt_;
  int64_t chunk_;
  int64_t most_tokens_ = 0;
  snug::Pool pool_;
  snug::Tensor position_;
  /// For each token, whether the text has it. Only with a repetition penalty.
  snug::Tensor is_used_;
  snug::Buckets<> prefill_;
  snug::Graph<> decode_;
};

}  // namespace example
