// Image classifiers, on 224 x 224 images and 1,000 classes.

#include <cmath>

#include "harness.h"
#include "workloads/image_layers.h"

using namespace snug;
using bench::Layer;
using bench::Network;
using bench::relu_layer;
using bench::sequence;

namespace {

constexpr int64_t side = 224;
constexpr int64_t classes = 1000;

/// 3 x 3 with a stride of 2 and a padding of 1, for even sides. As in PyTorch, the whole gradient goes to the
/// first largest tap. That of a chain of `maximum` would scatter nine times, and share ties unevenly.
Tensor max_pool(const Tensor& x) {
  const auto grid = [height = x.shape(1) / 2, width = x.shape(2) / 2](const Tensor& t, int64_t row,
                                                                      int64_t column, int64_t step) {
    return slice(slice(t, 1, row, row + step * height, step), 2, column, column + step * width, step);
  };
  const auto forward = [&] {
    const Tensor padded = pad(x, {{1, 0}, {1, 0}, {0, 0}}, -INFINITY);
    Tensor largest = grid(padded, 0, 0, 2);
    Tensor winner = zeros(largest.shape(), u8);
    for (int64_t tap = 1; tap < 9; ++tap) {
      const Tensor value = grid(padded, tap / 3, tap % 3, 2);
      winner = where(value > largest, tap, winner);
      largest = maximum(largest, value);
    }
    return std::vector{largest, winner};
  };
  const auto backward = [grid](const Backward& b) {
    const Tensor grad = pad(b.grads[0], {{0, 1}, {0, 1}, {0, 0}});
    const Tensor winner = pad(b.outputs[1], {{0, 1}, {0, 1}, {0, 0}});
    // An even row lies in one window and an odd row in two, and likewise the columns.
    const auto gathered = [&](int64_t row, int64_t column) {
      Tensor total = zeros({});
      for (int64_t down = 0; down <= row; ++down) {
        for (int64_t across = 0; across <= column; ++across) {
          const int64_t tap = 3 * (row + 1 - 2 * down) + column + 1 - 2 * across;
          total = total + where(grid(winner, down, across, 1) == tap, grid(grad, down, across, 1), 0);
        }
      }
      return total;
    };
    const Tensor result = empty_like(b.inputs[0]);
    for (int64_t corner = 0; corner < 4; ++corner)
      grid(result, corner / 2, corner % 2, 2).assign(gathered(corner / 2, corner % 2));
    return std::vector{result};
  };
  return custom_gradient({x}, forward, backward)[0];
}

Tensor average_pool(const Tensor& x) { return mean(x, {1, 2}); }
Tensor to_bf16(const Tensor& x) { return x.to(bf16); }

Layer resnet50(Network& net, bool trains) {
  // For inference the norm is folded into the convolution, and leaves a bias.
  const auto conv = [&](const char* name, int64_t inputs, int64_t outputs, int64_t size, int64_t stride) {
    std::vector layers = {net.conv(inputs, outputs, size, {.stride = stride, .bias = !trains})};
    if (trains) layers.push_back(sequence("norm", {net.batch_norm(outputs)}));
    return sequence(name, layers);
  };
  std::vector<Layer> layers = {conv("stem", 3, 64, 7, 2), relu_layer, max_pool};
  int64_t channels = 64;
  for (int stage = 0; const int depth : {3, 4, 6, 3}) {
    const int64_t width = 64 << stage++;
    for (int i = 0; i < depth; ++i, channels = 4 * width) {
      const int64_t stride = stage > 1 && i == 0 ? 2 : 1;
      const Layer body =
          sequence({conv("conv1", channels, width, 1, 1), relu_layer, conv("conv2", width, width, 3, stride),
                    relu_layer, conv("conv3", width, 4 * width, 1, 1)});
      const Layer skip = i == 0 ? conv("downsample", channels, 4 * width, 1, stride) : sequence({});
      const auto block = [=](const Tensor& x) {
        const Tensor residual = body(x);
        return relu(residual + skip(x));
      };
      layers.push_back(sequence(fmt::format("layer{}.{}", stage, i), {block}));
    }
  }
  layers.push_back(sequence("head", {average_pool, net.linear(channels, classes)}));
  return sequence(layers);
}

/// The residual stream is f32, as under autocast.
Layer vit_b(Network& net) {
  constexpr int64_t width = 768;
  constexpr int64_t patch = 16;
  const Tensor class_token = net.parameter(randn({1, 1, width}) * 0.02);
  const Tensor positions = net.parameter(randn({side * side / (patch * patch) + 1, width}) * 0.02);
  const auto embed = [=](const Tensor& patches) {
    return concat({broadcast_to(class_token, {patches.shape(0), 1, width}), flatten(patches, 1, 2)}, 1) +
           positions;
  };
  std::vector layers = {sequence("embed", {net.conv(3, width, patch, {.stride = patch}), embed})};
  for (int block = 0; block < 12; ++block) {
    for (const bool attends : {true, false}) {
      const Layer body = sequence(
          {net.layer_norm(width), to_bf16, attends ? net.self_attention(width, 12) : net.mlp(width)});
      layers.push_back(
          sequence(fmt::format("blocks.{}", block), {[=](const Tensor& x) { return x + body(x); }}));
    }
  }
  const auto first_token = [](const Tensor& x) { return select(x, 1, 0); };
  layers.push_back(
      sequence("head", {first_token, net.layer_norm(width), to_bf16, net.linear(width, classes)}));
  return sequence(layers);
}

Layer convnext_t(Network& net) {
  int64_t width = 96;
  std::vector layers = {sequence("stem", {net.conv(3, width, 4, {.stride = 4}), net.layer_norm(width)})};
  for (int stage = 0; const int depth : {3, 3, 9, 3}) {
    if (stage++ > 0) {
      layers.push_back(sequence(fmt::format("stage{}.downsample", stage),
                                {net.layer_norm(width), net.conv(width, 2 * width, 2, {.stride = 2})}));
      width *= 2;
    }
    for (int i = 0; i < depth; ++i) {
      const Tensor gain = net.parameter(full({width}, 0.1));
      const Layer body =
          sequence({net.conv(width, width, 7, {.groups = width}), net.layer_norm(width), net.mlp(width)});
      layers.push_back(sequence(fmt::format("stage{}.{}", stage, i),
                                {[=](const Tensor& x) { return x + body(x) * gain; }}));
    }
  }
  layers.push_back(sequence("head", {average_pool, net.layer_norm(width), net.linear(width, classes)}));
  return sequence(layers);
}

void measure_training(const std::string& workload, const Layer& model, const optim::Optimizer& optimizer,
                      int64_t batch) {
  const auto loss = [&](const Tensor& x, const Tensor& labels) { return cross_entropy(model(x), labels); };
  bench::measure(workload, bench::training_step(optimizer, loss), bench::random_images(batch, side, bf16),
                 randint(0, classes, {batch}));
}

}  // namespace

SNUG_WORKLOAD(resnet50_infer) {
  Network net(bf16);
  bench::measure("resnet50_infer", resnet50(net, false), bench::random_images(64, side, bf16));
}

SNUG_WORKLOAD(resnet50_train) {
  Network net(f32);
  const Layer model = resnet50(net, true);
  const optim::SGD optimizer(net.parameters(), {.rate = 0.01, .momentum = 0.9, .weight_decay = 1e-4});
  measure_training("resnet50_train", model, optimizer, 128);
}

SNUG_WORKLOAD(vit_b_train) {
  Network net(f32);
  const Layer model = vit_b(net);
  const optim::AdamW optimizer(net.parameters(), {.rate = 1e-4, .weight_decay = 0.05});
  measure_training("vit_b_train", model, optimizer, 64);
}

SNUG_WORKLOAD(convnext_t_infer) {
  Network net(bf16);
  bench::measure("convnext_t_infer", convnext_t(net), bench::random_images(64, side, bf16));
}
