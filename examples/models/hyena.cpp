#include "models/hyena.h"

#include <snug/snug.h>

#include <cmath>
#include <numbers>

#include "models/hyena_data.h"

namespace example {
namespace {

using namespace snug;

constexpr int64_t position_features = 5;
constexpr int64_t filter_width = 64;
constexpr int64_t short_taps = 3;

/// One layer, over its weights.
class Layer {
 public:
  Layer(const Hyena& model, int64_t number) : model_(model), prefix_(fmt::format("{}.", number)) {}

  /// (batch, length, width) to the same.
  Tensor mix(const Tensor& x) const {
    const int64_t length = x.shape(1);
    // With the weight on the left, the product comes out with each channel's samples side by side.
    const Tensor projected =
        matmul(cast("in.weight"), transpose(norm("mix_norm", x))) + column(cast("in.bias"));
    const Tensor smoothed = conv1d(projected, cast("short.weight"), cast("short.bias"),
                                   {.padding = {short_taps - 1, 0}, .groups = projected.shape(1)});
    const std::vector<Tensor> parts = chunk(smoothed, 3, 1);
    const Tensor gated = parts[2] * parts[1];
    const Tensor mixed = fft_conv(gated, filter(length), ConvMode::causal) + gated * column(cast("skip"));
    return x + linear("out", transpose(mixed * parts[0]));
  }

  Tensor feed_forward(const Tensor& x) const {
    return x + linear("down", gelu_tanh(linear("up", norm("mlp_norm", x))));
  }

 private:
  /// (width, length): a sine network of the position, under a decay whose rate differs by channel.
  Tensor filter(int64_t length) const {
    const Tensor time = arange(length, f32) / length;
    const Tensor angle = time * (2 * std::numbers::pi);
    Tensor h = stack({time, cos(angle), sin(angle), cos(angle * 2), sin(angle * 2)});
    for (const std::string name : {"filter1", "filter2"}) {
      h = sin(column(get("frequency")) * (matmul(get(name + ".weight"), h) + column(get(name + ".bias"))));
    }
    // The slowest channel falls to 1% in 1.5 lengths, and the fastest in 0.3.
    const int64_t width = model_.config.width;
    const Tensor rates = std::log(0.01) * (1 / 1.5 + (1 / 0.3 - 1 / 1.5) * arange(width, f32) / width);
    // The last factor keeps a convolution's size the same at every length.
    return matmul(get("filter3.weight"), h) * exp(column(rates) * time) / std::sqrt(length);
  }

  static Tensor column(const Tensor& t) { return expand_dims(t, 1); }
  const Tensor& get(const std::string& name) const { return model_.weights.at(prefix_ + name); }
  Tensor cast(const std::string& name) const { return get(name).to(model_.config.dtype); }

  Tensor linear(const std::string& name, const Tensor& x) const {
    return matmul(x, transpose(cast(name + ".weight"))) + cast(name + ".bias");
  }
  Tensor norm(const std::string& name, const Tensor& x) const {
    return layer_norm(x, get(name + ".weight"), get(name + ".bias"));
  }

  const Hyena& model_;
  std::string prefix_;
};

}  // namespace

Hyena::Hyena(const HyenaConfig& settings) : config(settings) {
  const int64_t width = config.width;
  const auto add_linear = [&](const std::string& name, const Shape& shape) {
    weights[name + ".weight"] = randn(shape) / std::sqrt(3 * shape.back());
    weights[name + ".bias"] = zeros({shape[0]});
  };
  const auto add_norm = [&](const std::string& name) {
    weights[name + ".weight"] = ones({width});
    weights[name + ".bias"] = zeros({width});
  };

  weights["embedding"] = randn({hyena_vocabulary, width}) * 0.02;
  add_norm("norm");
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string prefix = fmt::format("{}.", layer);
    add_norm(prefix + "mix_norm");
    add_linear(prefix + "in", {3 * width, width});
    add_linear(prefix + "short", {3 * width, 1, short_taps});
    add_linear(prefix + "filter1", {filter_width, position_features});
    add_linear(prefix + "filter2", {filter_width, filter_width});
    weights[prefix + "filter3.weight"] = randn({width, filter_width}) / std::sqrt(filter_width);
    weights[prefix + "frequency"] = full({filter_width}, 10.0);
    weights[prefix + "skip"] = randn({width});
    add_linear(prefix + "out", {width, width});
    add_norm(prefix + "mlp_norm");
    add_linear(prefix + "up", {4 * width, width});
    add_linear(prefix + "down", {width, 4 * width});
  }
  for (const auto& [name, weight] : weights) weight.set_name(name);
}

Tensor Hyena::loss(const Tensor& tokens, const Tensor& labels) const {
  const Tensor embedding = weights.at("embedding").to(config.dtype);
  Tensor x = take(embedding, tokens);
  for (int64_t number = 0; number < config.layers; ++number) {
    // Only what passes between these is kept for the gradient. That is what lets a million tokens fit.
    const Layer layer(*this, number);
    x = checkpoint([&](const Tensor& t) { return layer.mix(t); }, x);
    x = checkpoint([&](const Tensor& t) { return layer.feed_forward(t); }, x);
  }
  x = layer_norm(x, weights.at("norm.weight"), weights.at("norm.bias"));
  return cross_entropy(matmul(x, transpose(embedding)), labels);
}

}  // namespace example
