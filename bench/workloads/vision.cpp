// Image classifiers, on 224 x 224 images and 1,000 classes.

#include "harness.h"
#include "workloads/sequence.h"
#include "workloads/tokens.h"

using namespace snug;
using bench::Layer;
using bench::sequence;

namespace {

constexpr int64_t side = 224;
constexpr int64_t classes = 1000;

Tensor average_pool(const Tensor& x) { return mean(x, {2, 3}); }

Layer mlp(nn::Parameters& p, const std::string& name, int64_t width, DType dtype) {
  const nn::Linear up(p, name + ".up", width, 4 * width, {.dtype = dtype});
  const nn::Linear down(p, name + ".down", 4 * width, width, {.dtype = dtype});
  return [=](const Tensor& x) { return down(gelu(up(x))); };
}

Layer resnet50(nn::Parameters& p, bool trains) {
  const DType dtype = trains ? f32 : bf16;
  // For inference the norm is folded into the convolution, and leaves a bias.
  const auto conv = [&](const std::string& name, int64_t inputs, int64_t outputs, int64_t size,
                        int64_t stride) -> Layer {
    nn::Conv2d filter(p, name, inputs, outputs, size,
                      {.stride = stride, .padding = size / 2, .bias = !trains, .dtype = dtype});
    if (!trains) return filter;
    const nn::BatchNorm2d norm(p, name + ".norm", outputs);
    return [=](const Tensor& x) { return norm(filter(x), true); };
  };
  std::vector<Layer> layers = {conv("stem", 3, 64, 7, 2), [](const Tensor& x) {
                                 return nn::max_pool2d(relu(x), 3, {.stride = 2, .padding = 1});
                               }};
  int64_t channels = 64;
  for (int stage = 0; const int depth : {3, 4, 6, 3}) {
    const int64_t width = 64 << stage++;
    for (int i = 0; i < depth; ++i, channels = 4 * width) {
      const std::string name = fmt::format("layer{}.{}", stage, i);
      const int64_t stride = stage > 1 && i == 0 ? 2 : 1;
      const Layer body = sequence({conv(name + ".conv1", channels, width, 1, 1), relu,
                                   conv(name + ".conv2", width, width, 3, stride), relu,
                                   conv(name + ".conv3", width, 4 * width, 1, 1)});
      const Layer skip = i == 0 ? conv(name + ".downsample", channels, 4 * width, 1, stride) : sequence({});
      layers.emplace_back([=](const Tensor& x) {
        const nn::Scope scope(name);
        const Tensor residual = body(x);
        return relu(residual + skip(x));
      });
    }
  }
  return sequence(
      {sequence(layers), average_pool, nn::Linear(p, "head", channels, classes, {.dtype = dtype})});
}

/// The residual stream is f32, as under autocast.
Layer vit_b(nn::Parameters& p) {
  constexpr int64_t width = 768;
  constexpr int64_t patch = 16;
  const Tensor class_token = p.add("class_token", randn({1, 1, width}) * 0.02);
  const Tensor positions = p.add("positions", randn({side * side / (patch * patch) + 1, width}) * 0.02);
  const auto embed = [=](const Tensor& patches) {
    return concat({broadcast_to(class_token, {patches.shape(0), 1, width}), bench::to_tokens(patches)}, 1) +
           positions;
  };
  std::vector<Layer> layers = {nn::Conv2d(p, "embed", 3, width, patch, {.stride = patch}), embed};
  for (int i = 0; i < 24; ++i) {
    const std::string name = fmt::format("blocks.{}.{}", i / 2, i % 2 == 0 ? "attention" : "mlp");
    const nn::LayerNorm norm(p, name + ".norm", width, {.eps = 1e-6});
    const Layer body = i % 2 == 0 ? bench::SelfAttention(p, name, width, 12, {}) : mlp(p, name, width, f32);
    layers.emplace_back([=](const Tensor& x) {
      const nn::Scope scope(name);
      return x + body(norm(x).to(bf16));
    });
  }
  const nn::LayerNorm norm(p, "norm", width, {.eps = 1e-6});
  layers.emplace_back([=](const Tensor& x) { return norm(select(x, 1, 0)).to(bf16); });
  return sequence({sequence(layers), nn::Linear(p, "head", width, classes)});
}

Layer convnext_t(nn::Parameters& p) {
  int64_t width = 96;
  const auto norm = [&](const std::string& name) {
    return nn::LayerNorm(p, name + ".norm", width, {1e-6, bf16});
  };
  const auto over_channels = [](const Layer& layer) -> Layer {
    return [=](const Tensor& x) { return moveaxis(layer(moveaxis(x, 1, -1)), -1, 1); };
  };
  std::vector<Layer> layers = {nn::Conv2d(p, "stem", 3, width, 4, {.stride = 4, .dtype = bf16}),
                               over_channels(norm("stem"))};
  for (int stage = 0; const int depth : {3, 3, 9, 3}) {
    if (const std::string name = fmt::format("stage{}.downsample", ++stage); stage > 1) {
      layers.insert(layers.end(), {over_channels(norm(name)),
                                   nn::Conv2d(p, name, width, 2 * width, 2, {.stride = 2, .dtype = bf16})});
      width *= 2;
    }
    for (int i = 0; i < depth; ++i) {
      const std::string name = fmt::format("stage{}.{}", stage, i);
      const Tensor gain = p.add(name + ".gain", full({width, 1, 1}, 0.1, bf16));
      const Layer body = sequence(
          {nn::Conv2d(p, name + ".conv", width, width, 7, {.padding = 3, .groups = width, .dtype = bf16}),
           over_channels(sequence({norm(name), mlp(p, name, width, bf16)}))});
      layers.emplace_back([=](const Tensor& x) {
        const nn::Scope scope(name);
        return x + body(x) * gain;
      });
    }
  }
  return sequence(
      {sequence(layers), average_pool, norm("head"), nn::Linear(p, "head", width, classes, {.dtype = bf16})});
}

Tensor images(int64_t batch) { return randn({batch, 3, side, side}, bf16); }

void measure_training(const std::string& workload, const Layer& model, const optim::Optimizer& optimizer,
                      int64_t batch, int64_t budget = unlimited) {
  const auto loss = [&](const Tensor& x, const Tensor& labels) { return cross_entropy(model(x), labels); };
  bench::measure_variant(workload, budget == unlimited ? "snug" : "snug: budget " + format_bytes(budget),
                         {.budget = budget}, bench::training_step(optimizer, loss), images(batch),
                         randint(0, classes, {batch}));
}

}  // namespace

SNUG_WORKLOAD(resnet50_infer) {
  nn::Parameters parameters;
  bench::measure("resnet50_infer", resnet50(parameters, false), images(64));
}

SNUG_WORKLOAD(resnet50_train) {
  nn::Parameters parameters;
  const Layer model = resnet50(parameters, true);
  const optim::SGD optimizer(parameters, {.rate = 0.01, .momentum = 0.9, .weight_decay = 1e-4});
  measure_training("resnet50_train", model, optimizer, 128);
}

SNUG_WORKLOAD(vit_b_train) {
  nn::Parameters parameters;
  const Layer model = vit_b(parameters);
  const optim::AdamW optimizer(parameters, {.rate = 1e-4, .weight_decay = 0.05});
  for (const int64_t budget : {unlimited, 5_GiB})
    measure_training("vit_b_train", model, optimizer, 64, budget);
}

SNUG_WORKLOAD(convnext_t_infer) {
  nn::Parameters parameters;
  bench::measure("convnext_t_infer", convnext_t(parameters), images(64));
}
