// Stable Diffusion 1: a step of its U-Net, and its VAE's decoder.

#include <cmath>

#include "harness.h"
#include "workloads/sequence.h"
#include "workloads/tokens.h"

using namespace snug;
using bench::Layer;
using bench::sequence;
using bench::to_tokens;

namespace {

/// A layer that also takes the time's embedding, or the text's.
using Conditioned = std::function<Tensor(const Tensor&, const Tensor&)>;

constexpr int64_t text_width = 768;

/// Makes layers of one dtype, and names them by number.
struct Network {
  std::string name(std::string_view kind) const { return fmt::format("{}{}", kind, p.named().size()); }
  Layer conv(int64_t inputs, int64_t outputs, int64_t size, int64_t stride = 1) {
    return nn::Conv2d(p, name("conv"), inputs, outputs, size,
                      {.stride = stride, .padding = size / 2, .dtype = dtype});
  }
  Layer linear(int64_t inputs, int64_t outputs, bool bias = true) {
    return nn::Linear(p, name("linear"), inputs, outputs, {bias, dtype});
  }
  Layer layer_norm(int64_t width) { return nn::LayerNorm(p, name("norm"), width, {.dtype = dtype}); }
  Layer group_norm(int64_t channels, double eps) {
    return nn::GroupNorm(p, name("norm"), 32, channels, {.eps = eps, .dtype = dtype});
  }
  Layer attention(int64_t width, int64_t heads, bool bias) {
    return bench::SelfAttention(p, name("attention"), width, heads, {bias, dtype});
  }

  DType dtype;
  nn::Parameters p;
};

Tensor upsample(const Tensor& x) { return nn::interpolate(x, {.scale_factor = 2}); }
Tensor to_image(const Tensor& tokens, const Tensor& like) { return reshape(transpose(tokens), like.shape()); }

/// The VAE's has a `time_width` of 0, and takes no time.
Conditioned residual_block(Network& net, int64_t inputs, int64_t outputs, int64_t time_width, double eps) {
  const Layer first = sequence({net.group_norm(inputs, eps), silu, net.conv(inputs, outputs, 3)});
  const Layer shift = time_width > 0 ? net.linear(time_width, outputs) : Layer();
  const Layer second = sequence({net.group_norm(outputs, eps), silu, net.conv(outputs, outputs, 3)});
  const Layer skip = inputs == outputs ? sequence({}) : net.conv(inputs, outputs, 1);
  return [=](const Tensor& x, const Tensor& time) {
    const nn::Scope scope("residual");
    const Tensor h = second(shift ? first(x) + reshape(shift(time), {-1, outputs, 1, 1}) : first(x));
    return skip(x) + h;
  };
}

Conditioned transformer_block(Network& net, int64_t width) {
  constexpr int64_t heads = 8;
  const Layer enter = sequence({net.group_norm(width, 1e-6), to_tokens, net.linear(width, width)});
  const Layer mix = sequence({net.layer_norm(width), net.attention(width, heads, false)});
  const Layer queries = sequence({net.layer_norm(width), net.linear(width, width, false)});
  const Layer keys_and_values = net.linear(text_width, 2 * width, false);
  const Layer out = net.linear(width, width);
  const Layer up = sequence({net.layer_norm(width), net.linear(width, 8 * width)});
  const Layer down = net.linear(4 * width, width);
  const Layer leave = net.linear(width, width);
  return [=](const Tensor& x, const Tensor& text) {
    const nn::Scope scope("transformer");
    Tensor h = enter(x);
    h = h + mix(h);
    const std::vector<Tensor> memory = chunk(keys_and_values(text), 2, -1);
    h = h + out(bench::attend(queries(h), memory[0], memory[1], heads));
    const std::vector<Tensor> halves = chunk(up(h), 2, -1);
    h = h + down(halves[0] * gelu(halves[1]));
    return x + to_image(leave(h), x);
  };
}

class UNet {
 public:
  explicit UNet(Network& net)
      : embed_time_(sequence({net.linear(base, 4 * base), silu, net.linear(4 * base, 4 * base), silu})),
        blocks_{{.resample = net.conv(4, base, 3), .gives_skip = true}} {
    const Shape widths = {base, 2 * base, 4 * base, 4 * base};
    const size_t lowest = widths.size() - 1;
    int64_t channels = base;
    std::vector<int64_t> skipped = {channels};
    const auto add_block = [&](int64_t outputs, bool attends) -> Block& {
      blocks_.push_back({residual_block(net, channels, outputs, 4 * base, 1e-5),
                         attends ? transformer_block(net, outputs) : Conditioned()});
      channels = outputs;
      return blocks_.back();
    };

    for (size_t level = 0; level <= lowest; ++level) {
      for (int i = 0; i < 2; ++i) add_block(widths[level], level < lowest).gives_skip = true;
      if (level < lowest)
        blocks_.push_back({.resample = net.conv(channels, channels, 3, 2), .gives_skip = true});
      skipped.resize(blocks_.size(), channels);
    }
    add_block(channels, true);
    add_block(channels, false);
    for (size_t level = lowest + 1; level-- > 0;) {
      for (int i = 0; i < 3; ++i, skipped.pop_back()) {
        channels += skipped.back();
        add_block(widths[level], level < lowest).takes_skip = true;
      }
      if (level > 0) blocks_.back().resample = sequence({upsample, net.conv(channels, channels, 3)});
    }
    head_ = sequence({net.group_norm(base, 1e-5), silu, net.conv(base, 4, 3)});
  }

  Tensor operator()(Tensor x, const Tensor& timesteps, const Tensor& text) const {
    const Tensor angles = expand_dims(timesteps, 1) * frequencies_;
    const Tensor time = embed_time_(concat({cos(angles), sin(angles)}, 1).to(x.dtype()));
    std::vector<Tensor> skipped;
    for (int i = 0; const Block& block : blocks_) {
      const nn::Scope scope(fmt::format("blocks.{}", i++));
      if (block.takes_skip) {
        x = concat({x, skipped.back()}, 1);
        skipped.pop_back();
      }
      if (block.residual) x = block.residual(x, time);
      if (block.transformer) x = block.transformer(x, text);
      if (block.resample) x = block.resample(x);
      if (block.gives_skip) skipped.push_back(x);
    }
    return head_(x);
  }

 private:
  /// Each layer may be absent.
  struct Block {
    Conditioned residual, transformer;
    Layer resample;
    bool takes_skip = false;
    bool gives_skip = false;
  };

  static constexpr int64_t base = 320;

  Tensor frequencies_ = exp(arange(base / 2, f32) * (-2 * std::log(1e4) / base));
  Layer embed_time_;
  std::vector<Block> blocks_;
  Layer head_;
};

Layer vae_decoder(Network& net) {
  int64_t channels = 512;
  const auto residual = [&](int64_t outputs) -> Layer {
    const Conditioned block = residual_block(net, std::exchange(channels, outputs), outputs, 0, 1e-6);
    return [=](const Tensor& x) { return block(x, {}); };
  };
  const auto attention_block = [&]() -> Layer {
    const Layer norm = net.group_norm(channels, 1e-6);
    const Layer mix = net.attention(channels, 1, true);
    return [=](const Tensor& x) { return x + to_image(mix(to_tokens(norm(x))), x); };
  };
  std::vector layers = {sequence({net.conv(4, 4, 1), net.conv(4, channels, 3), residual(channels),
                                  attention_block(), residual(channels)})};
  for (int level = 0; const int64_t width : {512, 512, 256, 128}) {
    std::vector stage = {residual(width), residual(width), residual(width)};
    if (++level < 4) stage.push_back(sequence({upsample, net.conv(width, width, 3)}));
    layers.push_back(sequence(stage));
  }
  layers.push_back(sequence({net.group_norm(channels, 1e-6), silu, net.conv(channels, 3, 3)}));
  return sequence(layers);
}

}  // namespace

// A 512 x 512 image, with and without its prompt.
SNUG_WORKLOAD(sd_unet) {
  Network net{f16};
  bench::measure("sd_unet", UNet(net), randn({2, 4, 64, 64}, f16), full({2}, 500.0),
                 randn({2, 77, text_width}, f16));
}

// To a 1024 x 1024 image.
SNUG_WORKLOAD(sd_vae_decode) {
  Network net{bf16};
  const Layer decode = vae_decoder(net);
  const Tensor latents = randn({1, 4, 128, 128}, bf16);
  bench::Measurement measurement("sd_vae_decode");
  const auto graph = measurement.capture({}, decode, latents);
  // `verify` cannot sample a part of one image, and would take many minutes. So it gets a small one.
  const auto check = [&] {
    bench::require_as_eager(graph(latents), decode(latents), std::ssize(graph.plan().kernels));
    const Tensor small = randn({1, 4, 16, 16}, bf16);
    bench::require_verified(Pool().capture(decode, small), {small}, 0x1p24);
  };
  measurement.of_step([&] { graph(latents); }, check, {.runs = 7, .inner = 10});
}
