// Trains a classifier: the forward pass, the gradients and the update are one graph.

#include <snug/snug.h>

#include "common/command_line.h"

using namespace snug;

namespace {

constexpr int64_t features = 784;
constexpr int64_t classes = 10;

struct Options {
  int64_t steps = 300;
  int64_t batch = 128;
  int64_t width = 256;
  double rate = 1e-3;
  std::string save_path;
};

struct Mlp {
  int64_t width;
  nn::Parameters parameters{};
  nn::Linear fc1{parameters, "fc1", features, width};
  nn::Linear fc2{parameters, "fc2", width, width};
  nn::Linear fc3{parameters, "fc3", width, classes};

  Tensor operator()(const Tensor& x) const { return fc3(relu(fc2(relu(fc1(x))))); }
};

bool train(const Options& options) {
  // The task: which of ten patterns lies under noise that is five times as strong?
  const Tensor patterns = randn({classes, features}) / 5;
  const auto draw = [&](int64_t count) {
    const Tensor labels = randint(0, classes, {count});
    return std::pair{take(patterns, labels) + randn({count, features}), labels};
  };

  const Mlp model{options.width};
  const optim::AdamW optimizer(model.parameters, {.rate = options.rate});
  const auto step = [&](const Tensor& x, const Tensor& labels) {
    optimizer.rate().assign(
        optim::cosine_decay(optimizer.steps(), {.peak = options.rate, .total = options.steps}));
    const auto [loss, grads] =
        value_and_grad([&] { return cross_entropy(model(x), labels); }, model.parameters.tensors());
    optimizer.step(grads);
    return loss;
  };

  Pool pool;
  const auto replay = pool.capture(step, Spec{{options.batch, features}}, Spec{{options.batch}, i64});
  fmt::print("{} parameters; a step is {} kernels in {}\n", model.parameters.size(),
             replay.plan().kernels.size(), format_bytes(replay.plan().peak));

  for (int64_t i = 0; i < options.steps; ++i) {
    const auto [x, labels] = draw(options.batch);
    const Tensor loss = replay(x, labels);
    if (i % 50 == 0) fmt::print("step {:>5}  loss {:.4f}\n", i, loss.item<float>());
  }

  const auto [x, labels] = draw(2000);
  fmt::print("accuracy on new samples: {:.1f}%\n", 100 * mean(argmax(model(x), -1) == labels).item<float>());
  if (!options.save_path.empty()) model.parameters.save(options.save_path);
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  Options options;
  return example::CommandLine("Trains a small classifier on made-up data.")
      .size("--steps", options.steps, "Updates")
      .size("--batch", options.batch, "Samples in each")
      .size("--width", options.width, "Of the two hidden layers")
      .option("--rate", options.rate, "The first learning rate, which falls to 0")
      .option("--save", options.save_path, "Write the weights to this safetensors file")
      .run(argc, argv, [&] { return train(options); });
}
