#include "models/gpt2.h"

#include <snug/snug.h>

namespace example {

using namespace snug;

namespace {

/// The layers, each named by the prefix of its weights.
struct Layers {
  const Gpt2Config& config;
  const TensorMap& weights;

  /// GPT-2 stores a weight as (inputs, outputs).
  Tensor dense(const std::string& name, const Tensor& x) const {
    return matmul(x, weights.at(name + ".weight")) + weights.at(name + ".bias");
  }

  Tensor norm(const std::string& name, const Tensor& x) const {
    return layer_norm(x, weights.at(name + ".weight"), weights.at(name + ".bias"), config.epsilon);
  }

  Tensor self_attention(const std::string& name, const Tensor& x) const {
    // Views of one product, each (batch, heads, tokens, head size).
    const Tensor qkv = unflatten(dense(name + ".c_attn", x), -1, {3, config.heads, -1});
    const auto part = [&](int64_t i) { return transpose(select(qkv, 2, i), 1, 2); };
    const Tensor heads = attention(part(0), part(1), part(2), {.causal = true});
    return dense(name + ".c_proj", flatten(transpose(heads, 1, 2), 2));
  }

  Tensor mlp(const std::string& name, const Tensor& x) const {
    const Tensor wide = dense(name + ".c_fc", x);
    return dense(name + ".c_proj", config.exact_gelu ? gelu(wide) : gelu_tanh(wide));
  }

  Tensor block(const std::string& name, Tensor x) const {
    x = x + self_attention(name + ".attn", norm(name + ".ln_1", x));
    return x + mlp(name + ".mlp", norm(name + ".ln_2", x));
  }
};

}  // namespace

Tensor Gpt2::features(const Tensor& ids) const {
  if (ids.ndim() != 2 || ids.shape(1) > config.positions) {
    throw ShapeError(fmt::format("GPT-2 takes ids of (batch, at most {} tokens), not {}", config.positions,
                                 format_shape(ids.shape())));
  }
  const Layers layers{config, weights};
  Tensor x = take(weights.at("wte.weight"), ids) + slice(weights.at("wpe.weight"), 0, 0, ids.shape(1));
  for (int64_t i = 0; i < config.layers; ++i) x = layers.block(fmt::format("h.{}", i), x);
  return layers.norm("ln_f", x);
}

const Tensor& Gpt2::output_weight() const {
  return weights.at(config.tied ? "wte.weight" : "lm_head.weight");
}

Tensor Gpt2::logits(const Tensor& ids) const { return matmul(features(ids), transpose(output_weight())); }

}  // namespace example
