#include "ranks/job.h"

#include "comm/group.h"

namespace snug::test {
namespace {

class Job final : public testing::Environment {
 public:
  void TearDown() override { joined.reset(); }
  std::optional<World> joined;
};

Job* const job = static_cast<Job*>(testing::AddGlobalTestEnvironment(new Job));

}  // namespace

const World& world() {
  if (!job->joined) job->joined = World::join({.timeout_seconds = 60});
  return *job->joined;
}

void OnEveryRank::SetUp() {
  set_default_device(world().device());
  seed(1);
}

void OnEveryRank::TearDown() {
  world().barrier();
  set_default_device(Device::cpu());
}

std::filesystem::path OnEveryRank::shared_folder() {
  return world().group()->exchange(rank() == 0 ? folder_.emplace().path() : "")[0];
}

Model::Model(DType dtype, int64_t layers, int64_t width)
    : embedding(parameters, "embedding", words, width, dtype) {
  for (int64_t i = 0; i < layers; ++i) {
    const nn::LayerNorm norm(parameters, fmt::format("norm{}", i), width, {.dtype = dtype});
    blocks.emplace_back(norm,
                        nn::Linear(parameters, fmt::format("dense{}", i), width, width, {.dtype = dtype}));
  }
}

Tensor Model::loss(const Tensor& ids, const Tensor& targets) const {
  Tensor x = embedding(ids).to(compute.value_or(embedding.weight.dtype()));
  for (size_t i = 0; i < blocks.size(); ++i) {
    const auto block = [&](const Tensor& in) { return in + tanh(blocks[i].second(blocks[i].first(in))); };
    x = i == 1 ? checkpoint(block, x) : block(x);
  }
  return cross_entropy(nn::linear(x, embedding.weight), targets);
}

Training::Training(Model trained) : model(std::move(trained)), optimizer(model.parameters) {}

Tensor Training::operator()(const Tensor& ids, const Tensor& targets) const {
  const auto [loss, grads] =
      value_and_grad([&] { return model.loss(ids, targets); }, model.parameters.tensors());
  optimizer.rate().assign(optim::linear_decay(optimizer.steps(), {.peak = 0.05, .total = 20}));
  optimizer.step(optim::clip_grad_norm(grads, 0.5).grads);
  return loss;
}

std::pair<Tensor, Tensor> batch(int64_t number) {
  const Tensor positions = reshape(arange(7 * 5), {7, 5}) + 100 * number;
  return {remainder(positions * positions, Model::words), remainder(positions * 7, Model::words)};
}

testing::AssertionResult same_tensors(const Sharding& sharding, const TensorMap& sharded,
                                      const TensorMap& whole, const Tolerance& tolerance) {
  testing::AssertionResult all = testing::AssertionSuccess();
  for (const auto& [name, t] : sharded) {
    testing::AssertionResult one = close(sharding.gather(t), whole.at(name), tolerance);
    if (!one) all = one << " in " << name;
  }
  return all;
}

}  // namespace snug::test
