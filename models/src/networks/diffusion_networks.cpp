#include <snug/models/diffusion_networks.h>
#include <snug/snug.h>

#include <cmath>

namespace snug::models {
namespace {

using Layer = std::function<Tensor(const Tensor&)>;
/// A layer that also takes all the projections of the time, or of the text.
using Conditioned = std::function<Tensor(const Tensor&, const Tensor&)>;

Layer sequence(std::vector<Layer> layers) {
  return [layers = std::move(layers)](Tensor x) {
    for (const Layer& layer : layers) x = layer(x);
    return x;
  };
}

/// Makes layers, and lists their weights as slots. Those of `nn` would draw a billion initial values for the
/// file to overwrite, and only on the default device.
struct Layers {
  /// Layers inside the module `name`.
  Layers in(const std::string& name) const { return {dtype, device, slots, groups, prefix + name + "."}; }

  Tensor unset(const std::string& name, const Shape& shape) const {
    return empty(shape, dtype, device).set_name(prefix + name);
  }
  Tensor add(const std::string& name, const Tensor& target) const {
    slots.push_back({prefix + name, target});
    return target;
  }
  Tensor add(const std::string& name, const Shape& shape) const { return add(name, unset(name, shape)); }
  template <class Function>
  Layer scoped(const std::string& name, Function function) const {
    return [scope = prefix + name, function](const Tensor& x) {
      const nn::Scope named(scope);
      return function(x);
    };
  }

  Layer conv(const std::string& name, int64_t inputs, int64_t outputs, int64_t size,
             int64_t stride = 1) const {
    // 16-bit weights have their channels last, as tensor cores read them.
    const std::string key = name + ".weight";
    const Tensor weight = itemsize(dtype) == 2 && size > 1
                              ? add(key, moveaxis(unset(key, {outputs, size, size, inputs}), -1, 1))
                              : add(key, Shape{outputs, inputs, size, size});
    const Tensor bias = add(name + ".bias", Shape{outputs});
    return scoped(name, [=](const Tensor& x) {
      return conv2d(x, weight.to(x.dtype()), bias.to(x.dtype()), {.stride = stride, .padding = size / 2});
    });
  }

  enum class Form : uint8_t { biased, unbiased, convolution };

  /// Layers, with their numbers of outputs.
  using Parts = std::vector<std::pair<std::string, int64_t>>;

  /// All of them as one product.
  Layer joined(const Parts& parts, int64_t inputs, Form form) const {
    int64_t rows = 0;
    for (const auto& [name, outputs] : parts) rows = checked_add(rows, outputs);
    const std::string& leader = parts[0].first;
    const Tensor weight = unset(leader + ".weight", {rows, inputs});
    const Tensor bias = form == Form::unbiased ? Tensor() : unset(leader + ".bias", {rows});
    for (int64_t first = 0; const auto& [name, outputs] : parts) {
      const Tensor part = slice(weight, 0, first, first + outputs);
      add(name + ".weight", form == Form::convolution ? reshape(part, {outputs, inputs, 1, 1}) : part);
      if (bias.defined()) add(name + ".bias", slice(bias, 0, first, first + outputs));
      first += outputs;
    }
    return scoped(leader, [=](const Tensor& x) { return nn::linear(x, weight, bias); });
  }
  Layer linear(const std::vector<std::string>& names, int64_t inputs, int64_t outputs,
               Form form = Form::biased) const {
    Parts parts;
    for (const std::string& name : names) parts.emplace_back(name, outputs);
    return joined(parts, inputs, form);
  }

  /// Lists a layer among `parts`, and returns what picks its outputs from those of all.
  Layer among(Parts& parts, const std::string& name, int64_t outputs) const {
    int64_t first = 0;
    for (const auto& earlier : parts) first += earlier.second;
    parts.emplace_back(prefix + name, outputs);
    return [=](const Tensor& all) { return slice(all, -1, first, first + outputs); };
  }

  Layer layer_norm(const std::string& name, int64_t width, double eps = 1e-5) const {
    const Tensor weight = add(name + ".weight", Shape{width}), bias = add(name + ".bias", Shape{width});
    return scoped(name, [=](const Tensor& x) { return snug::layer_norm(x, weight, bias, eps); });
  }

  Layer group_norm(const std::string& name, int64_t channels, double eps) const {
    const Tensor weight = add(name + ".weight", Shape{channels}), bias = add(name + ".bias", Shape{channels});
    return scoped(
        name, [=, count = groups](const Tensor& x) { return nn::group_norm(x, count, weight, bias, eps); });
  }

  DType dtype;
  Device device;
  std::vector<WeightSlot>& slots;
  int64_t groups = 1;
  std::string prefix;
};

Tensor to_tokens(const Tensor& image) { return transpose(flatten(image, 2)); }
Tensor to_image(const Tensor& tokens, const Tensor& like) { return reshape(transpose(tokens), like.shape()); }
Tensor upsample(const Tensor& x) { return nn::interpolate(x, {.scale_factor = 2}); }

/// Among tokens of (batch, count, width), whose heads lie side by side.
Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v, int64_t heads, bool causal = false) {
  const auto by_head = [&](const Tensor& t) { return transpose(unflatten(t, -1, {heads, -1}), 1, 2); };
  return flatten(transpose(attention(by_head(q), by_head(k), by_head(v), {.causal = causal}), 1, 2), 2);
}

/// Takes the queries, the keys and the values side by side.
Layer self_attention(int64_t heads, bool causal = false) {
  return [=](const Tensor& x) {
    const std::vector<Tensor> parts = chunk(x, 3, -1);
    return attend(parts[0], parts[1], parts[2], heads, causal);
  };
}

/// The VAE's takes no time.
Conditioned residual_block(const Layers& net, int64_t inputs, int64_t outputs, Layers::Parts* of_time,
                           double eps) {
  const Layer first =
      sequence({net.group_norm("norm1", inputs, eps), silu, net.conv("conv1", inputs, outputs, 3)});
  const Layer shift = of_time != nullptr ? net.among(*of_time, "time_emb_proj", outputs) : Layer();
  const Layer second =
      sequence({net.group_norm("norm2", outputs, eps), silu, net.conv("conv2", outputs, outputs, 3)});
  const Layer skip = inputs == outputs ? sequence({}) : net.conv("conv_shortcut", inputs, outputs, 1);
  return [=](const Tensor& x, const Tensor& time) {
    const Tensor h = second(shift ? first(x) + reshape(shift(time), {-1, outputs, 1, 1}) : first(x));
    return skip(x) + h;
  };
}

Conditioned transformer_block(const Layers& outer, const UNetConfig& config, const UNetConfig::Level& level,
                              Layers::Parts& of_text) {
  using enum Layers::Form;
  const int64_t width = level.width, heads = level.heads;
  const Layers::Form projection = config.linear_projection ? biased : convolution;
  const Layers net = outer.in("transformer_blocks.0");
  const Layer enter = sequence({outer.group_norm("norm", width, 1e-6), to_tokens,
                                outer.linear({"proj_in"}, width, width, projection)});
  const Layer mix = sequence({net.layer_norm("norm1", width),
                              net.in("attn1").linear({"to_q", "to_k", "to_v"}, width, width, unbiased),
                              self_attention(heads), net.linear({"attn1.to_out.0"}, width, width)});
  const Layer queries =
      sequence({net.layer_norm("norm2", width), net.linear({"attn2.to_q"}, width, width, unbiased)});
  const Layer keys = net.among(of_text, "attn2.to_k", width),
              values = net.among(of_text, "attn2.to_v", width);
  const Layer out = net.linear({"attn2.to_out.0"}, width, width);
  const Layer up =
      sequence({net.layer_norm("norm3", width), net.linear({"ff.net.0.proj"}, width, 8 * width)});
  const Layer down = net.linear({"ff.net.2"}, 4 * width, width);
  const Layer leave = outer.linear({"proj_out"}, width, width, projection);
  return [=](const Tensor& x, const Tensor& text) {
    Tensor h = enter(x);
    h = h + mix(h);
    h = h + out(attend(queries(h), keys(text), values(text), heads));
    const std::vector<Tensor> halves = chunk(up(h), 2, -1);
    h = h + down(halves[0] * gelu(halves[1]));
    return x + to_image(leave(h), x);
  };
}

/// Each layer may be absent.
struct UNetBlock {
  std::string scope;
  Conditioned residual, transformer;
  Layer conv;
  bool takes_skip = false;
  bool upsamples = false;
  bool gives_skip = false;
};

std::vector<UNetBlock> unet_blocks(const Layers& net, const UNetConfig& config, Layers::Parts& of_time,
                                   Layers::Parts& of_text) {
  int64_t channels = config.levels.front().width;
  std::vector<UNetBlock> blocks = {
      {.conv = net.conv("conv_in", config.latent_channels, channels, 3), .gives_skip = true}};
  const auto add = [&](const std::string& name, int64_t i, const UNetConfig::Level& level,
                       bool attends) -> UNetBlock& {
    blocks.push_back(
        {name, residual_block(net.in(fmt::format("{}.resnets.{}", name, i)),
                              std::exchange(channels, level.width), level.width, &of_time, config.eps)});
    if (attends)
      blocks.back().transformer =
          transformer_block(net.in(fmt::format("{}.attentions.{}", name, i)), config, level, of_text);
    return blocks.back();
  };

  std::vector<int64_t> skipped = {channels};
  const size_t lowest = config.levels.size() - 1;
  for (size_t depth = 0; depth <= lowest; ++depth) {
    const UNetConfig::Level& level = config.levels[depth];
    const std::string name = fmt::format("down_blocks.{}", depth);
    for (int64_t i = 0; i < config.blocks; ++i) add(name, i, level, level.attends_down).gives_skip = true;
    if (depth < lowest) {
      blocks.push_back({name, {}, {}, net.conv(name + ".downsamplers.0.conv", channels, channels, 3, 2)});
      blocks.back().gives_skip = true;
    }
    skipped.resize(blocks.size(), channels);
  }
  add("mid_block", 0, config.levels.back(), true);
  add("mid_block", 1, config.levels.back(), false);
  for (size_t depth = lowest + 1; depth-- > 0;) {
    const UNetConfig::Level& level = config.levels[depth];
    const std::string name = fmt::format("up_blocks.{}", lowest - depth);
    for (int64_t i = 0; i <= config.blocks; ++i, skipped.pop_back()) {
      channels += skipped.back();
      add(name, i, level, level.attends_up).takes_skip = true;
    }
    if (depth > 0) {
      blocks.back().upsamples = true;
      blocks.back().conv = net.conv(name + ".upsamplers.0.conv", channels, channels, 3);
    }
  }
  return blocks;
}

/// An odd size was rounded up on the way down, so twice the size may be one too many.
Tensor upsample_like(const Tensor& x, const Tensor& like) {
  if (like.shape(2) == 2 * x.shape(2) && like.shape(3) == 2 * x.shape(3)) return upsample(x);
  return nn::interpolate(x, {.size = {like.shape(2), like.shape(3)}});
}

}  // namespace

ClipText::ClipText(const ClipTextConfig& config, DType dtype, Device device) : config_(config) {
  const Layers net{dtype, device, slots_};
  const int64_t width = config.width;
  const Tensor words = net.add("embeddings.token_embedding.weight", Shape{config.vocabulary, width});
  const Tensor positions = net.add("embeddings.position_embedding.weight", Shape{config.positions, width});
  std::vector<Layer> layers = {[=](const Tensor& tokens) {
    if (tokens.ndim() != 2 || tokens.shape(1) > positions.shape(0))
      throw ShapeError(fmt::format("the text encoder takes ids of (batch, at most {}), not {}",
                                   positions.shape(0), format_shape(tokens.shape())));
    return take(words, tokens) + slice(positions, 0, 0, tokens.shape(1));
  }};
  const Layer activation = [quick = config.quick_gelu](const Tensor& x) {
    return quick ? x * sigmoid(1.702 * x) : gelu(x);
  };
  for (int64_t i = 0; i < config.layers; ++i) {
    const Layers own = net.in(fmt::format("encoder.layers.{}", i));
    const Layer mix =
        sequence({own.layer_norm("layer_norm1", width, config.eps),
                  own.in("self_attn").linear({"q_proj", "k_proj", "v_proj"}, width, width),
                  self_attention(config.heads, true), own.linear({"self_attn.out_proj"}, width, width)});
    const Layer mlp = sequence({own.layer_norm("layer_norm2", width, config.eps),
                                own.linear({"mlp.fc1"}, width, config.hidden_width), activation,
                                own.linear({"mlp.fc2"}, config.hidden_width, width)});
    for (const Layer& branch : {mix, mlp})
      layers.emplace_back([=](const Tensor& x) { return x + branch(x); });
  }
  layers.push_back(net.layer_norm("final_layer_norm", width, config.eps));
  forward_ = sequence(layers);
}

UNet::UNet(const UNetConfig& config, DType dtype, Device device) : config_(config) {
  if (config.levels.empty()) throw Error("a UNet needs at least one level");
  const Layers net{dtype, device, slots_, config.groups};
  const int64_t base = config.levels.front().width;
  const Tensor frequencies =
      exp(arange(base / 2, f32, device) * (-2 * std::log(1e4) / static_cast<double>(base)))
          .set_name("frequencies");
  const Layer embed_time = sequence({net.linear({"time_embedding.linear_1"}, base, 4 * base), silu,
                                     net.linear({"time_embedding.linear_2"}, 4 * base, 4 * base), silu});
  Layers::Parts of_time, of_text;
  const std::vector<UNetBlock> blocks = unet_blocks(net, config, of_time, of_text);
  // Dozens of small products that read the same input are far faster as one.
  const Layer project_time = net.joined(of_time, 4 * base, Layers::Form::biased);
  const Layer project_text = net.joined(of_text, config.text_width, Layers::Form::unbiased);
  const Layer head = sequence({net.group_norm("conv_norm_out", base, config.eps), silu,
                               net.conv("conv_out", base, config.latent_channels, 3)});
  forward_ = [=](Tensor x, const Tensor& timesteps, const Tensor& tokens) {
    const Tensor angles = expand_dims(timesteps, 1) * frequencies;
    const Tensor time = project_time(embed_time(concat({cos(angles), sin(angles)}, 1).to(x.dtype())));
    const Tensor text = project_text(tokens);
    std::vector<Tensor> skipped;
    for (const UNetBlock& block : blocks) {
      const nn::Scope scope(block.scope);
      if (block.takes_skip) {
        x = concat({x, skipped.back()}, 1);
        skipped.pop_back();
      }
      if (block.residual) x = block.residual(x, time);
      if (block.transformer) x = block.transformer(x, text);
      if (block.upsamples) x = upsample_like(x, skipped.back());
      if (block.conv) x = block.conv(x);
      if (block.gives_skip) skipped.push_back(x);
    }
    return head(x);
  };
}

VaeDecoder::VaeDecoder(const VaeConfig& config, DType dtype, Device device) : config_(config) {
  if (config.widths.empty()) throw Error("a VAE needs at least one level");
  constexpr double eps = 1e-6;
  const Layers root{dtype, device, slots_, config.groups}, net = root.in("decoder");
  const int64_t latent = config.latent_channels;
  int64_t channels = config.widths.back();
  const auto residual = [&](const std::string& name, int64_t outputs) {
    const Conditioned block =
        residual_block(net.in(name), std::exchange(channels, outputs), outputs, nullptr, eps);
    return net.scoped(name, [=](const Tensor& x) { return block(x, {}); });
  };
  const auto attention_block = [&](const std::string& name) {
    const Layers own = net.in(name);
    const Layer mix = sequence({own.group_norm("group_norm", channels, eps), to_tokens,
                                own.linear({"to_q", "to_k", "to_v"}, channels, channels), self_attention(1),
                                own.linear({"to_out.0"}, channels, channels)});
    return net.scoped(name, [=](const Tensor& x) { return x + to_image(mix(x), x); });
  };
  std::vector<Layer> layers = {
      root.conv("post_quant_conv", latent, latent, 1), net.conv("conv_in", latent, channels, 3),
      residual("mid_block.resnets.0", channels), attention_block("mid_block.attentions.0"),
      residual("mid_block.resnets.1", channels)};
  const size_t levels = config.widths.size();
  for (size_t level = 0; level < levels; ++level) {
    for (int64_t i = 0; i <= config.blocks; ++i)
      layers.push_back(
          residual(fmt::format("up_blocks.{}.resnets.{}", level, i), config.widths[levels - 1 - level]));
    if (level + 1 < levels) {
      layers.push_back(sequence(
          {upsample, net.conv(fmt::format("up_blocks.{}.upsamplers.0.conv", level), channels, channels, 3)}));
    }
  }
  layers.push_back(
      sequence({net.group_norm("conv_norm_out", channels, eps), silu, net.conv("conv_out", channels, 3, 3)}));
  forward_ = sequence(layers);
}

}  // namespace snug::models
