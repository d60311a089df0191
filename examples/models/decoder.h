#pragma once

#include <snug/tensor.h>

#include <string>
#include <vector>

namespace example {

/// The keys and values of the tokens so far. Copies share the tensors.
struct Cache {
  /// Each is (batch, key heads, capacity, head size).
  struct Layer {
    snug::Tensor keys, values;
  };
  std::vector<Layer> layers;

  /// A view of the first `count` sequences, so that one cache serves every batch size up to its own.
  Cache first(int64_t count) const;
};

/// What new tokens continue.
struct Past {
  const Cache& cache;
  /// Of the first of them: i64, of shape () or (batch).
  snug::Tensor position;
};

struct DecoderOptions {
  /// Of the weights, the activations and the cache.
  snug::DType dtype = snug::f32;
  /// Keeps the matrices of the products as i8, with a scale for each output.
  bool quantized = false;
};

/// Where one tensor of a Hugging Face checkpoint goes.
struct WeightSlot {
  /// As in the file. GPT-2's are without the prefix `transformer.`.
  std::string name;
  /// Of the shape that the file has, and of any strides: it may be transposed, or a part of a fused weight.
  snug::Tensor target;
  /// Only for an i8 `target`, to which it broadcasts: the weight is `target * scale`.
  snug::Tensor scale;

  /// Sets it from floats of the target's shape. A scale becomes its elements' largest magnitude over 127.
  void assign(const snug::Tensor& weight) const;
};

/// A language model that continues sequences.
class Decoder {
 public:
  virtual ~Decoder() = default;

  virtual int64_t vocabulary() const = 0;
  /// The longest sequence that it can take.
  virtual int64_t most_positions() const = 0;
  /// Together they cover all its weights.
  virtual std::vector<WeightSlot> slots() const = 0;

  /// With unspecified contents, on the device of the weights.
  virtual Cache make_cache(int64_t batch, int64_t capacity) const = 0;

  /// Adds `tokens`, of (batch, n), to the cache, and returns the (batch, vocabulary) scores of the token that
  /// follows the last of them.
  ///
  /// `position` is where the first of them goes. `chosen`, if given, is the one among the `n` to take in
  /// place of the last, for a chunk that ends in padding; later calls overwrite what the padding leaves in
  /// the cache. Both are integers on the device, of shape () or (batch). A token past the cache's end is an
  /// IndexError.
  virtual snug::Tensor next_logits(const snug::Tensor& tokens, const snug::Tensor& position,
                                   const Cache& cache, const snug::Tensor& chosen = {}) const = 0;
};

}  // namespace example
