#include "workloads/image_layers.h"

#include <cmath>

namespace bench {

using namespace snug;

Layer sequence(std::vector<Layer> layers) { return sequence("", std::move(layers)); }

Layer sequence(std::string scope, std::vector<Layer> layers) {
  return [scope = std::move(scope), layers = std::move(layers)](Tensor x) {
    const nn::Scope named(scope);
    for (const Layer& layer : layers) x = layer(x);
    return x;
  };
}

Tensor random_images(int64_t batch, int64_t side, DType dtype, int64_t channels) {
  return randn({batch, side, side, channels}, dtype);
}

Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v, int64_t heads) {
  const auto by_head = [&](const Tensor& t) { return transpose(unflatten(t, -1, {heads, -1}), 1, 2); };
  return flatten(transpose(attention(by_head(q), by_head(k), by_head(v)), 1, 2), 2);
}

Tensor Network::parameter(const Tensor& initial) {
  return parameters_.add(fmt::format("{:04}", parameters_.named().size()), initial.to(dtype_));
}

Tensor Network::uniform(const Shape& shape, int64_t fan_in) {
  return parameter((rand(shape) * 2 - 1) / std::sqrt(fan_in));
}

Layer Network::linear(int64_t inputs, int64_t outputs, bool bias) {
  const Tensor weight = uniform({outputs, inputs}, inputs);
  const Tensor shift = bias ? uniform({outputs}, inputs) : Tensor();
  return [=](const Tensor& x) { return nn::linear(x, weight, shift); };
}

Layer Network::conv(int64_t inputs, int64_t outputs, int64_t size, const ConvOptions& options) {
  const int64_t fan_in = inputs / options.groups * size * size;
  const Tensor weight = uniform({outputs, size, size, inputs / options.groups}, fan_in);
  const Tensor bias = options.bias ? uniform({outputs}, fan_in) : Tensor();
  const Conv2dOptions window{
      .stride = options.stride, .padding = size % 2 * (size / 2), .groups = options.groups};
  return [=](const Tensor& x) {
    // With f32 weights, conv2d would promote the image.
    const Tensor kernel = moveaxis(weight.to(x.dtype()), 3, 1);
    return moveaxis(conv2d(moveaxis(x, 3, 1), kernel, bias.defined() ? bias.to(x.dtype()) : bias, window), 1,
                    3);
  };
}

Layer Network::layer_norm(int64_t width, double eps) {
  const Tensor gain = parameter(ones({width}));
  const Tensor bias = parameter(zeros({width}));
  return [=](const Tensor& x) { return snug::layer_norm(x, gain, bias, eps); };
}

Layer Network::batch_norm(int64_t channels) {
  const Tensor gain = parameter(ones({channels}));
  const Tensor bias = parameter(zeros({channels}));
  const Tensor running_mean = zeros({channels});
  const Tensor running_variance = ones({channels});
  return [=](const Tensor& x) {
    const double count = static_cast<double>(x.size()) / static_cast<double>(channels);
    const Tensor wide = x.to(f32);
    const Tensor average = mean(wide, {0, 1, 2});
    const Tensor variance = var(wide, {0, 1, 2});
    running_mean.assign(running_mean * 0.9 + stop_gradient(average) * 0.1);
    running_variance.assign(running_variance * 0.9 + stop_gradient(variance) * (0.1 * count / (count - 1)));
    return ((wide - average) * (rsqrt(variance + 1e-5) * gain) + bias).to(x.dtype());
  };
}

Layer Network::group_norm(int64_t channels, double eps) {
  const Tensor gain = parameter(ones({channels}));
  const Tensor bias = parameter(zeros({channels}));
  return [=](const Tensor& x) {
    const auto grouped = [](const Tensor& t) { return unflatten(t.to(f32), -1, {32, -1}); };
    // A group's moments follow from those of its channels, which are sums across contiguous memory.
    const Tensor wide = x.to(f32);
    const Tensor means = grouped(mean(wide, {1, 2}, true));
    const Tensor variance = mean(grouped(var(wide, {1, 2}, true)), -1, true) + var(means, -1, true);
    const Tensor scale = rsqrt(variance + eps) * grouped(gain);
    const Tensor shift = grouped(bias) - mean(means, -1, true) * scale;
    return (wide * flatten(scale, 3) + flatten(shift, 3)).to(x.dtype());
  };
}

Layer Network::self_attention(int64_t width, int64_t heads, bool bias) {
  const auto mix = [=](const Tensor& qkv) {
    const std::vector<Tensor> parts = chunk(qkv, 3, -1);
    return attend(parts[0], parts[1], parts[2], heads);
  };
  return sequence("attention", {linear(width, 3 * width, bias), mix, linear(width, width)});
}

Layer Network::mlp(int64_t width) {
  return sequence(
      "mlp", {linear(width, 4 * width), [](const Tensor& x) { return gelu(x); }, linear(4 * width, width)});
}

}  // namespace bench
