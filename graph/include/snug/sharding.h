#pragma once

#include <snug/bytes.h>
#include <snug/optim.h>
#include <snug/step.h>
#include <snug/world.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>

// Trains one model on several ranks, with the code that trains it on one:
//
//   const World world = World::join();
//   set_default_device(world.device());
//   const Sharding sharding(world);
//   const auto step = sharding.make([] { return TrainingStep(Llama::random(config, bf16)); });
//   auto train = pool.capture(sharding.wrap(step), sharding.share(ids), sharding.share(targets));

namespace snug {

namespace detail {
class Shards;
}

enum class Strategy : uint8_t {
  /// Every rank has all of the model, and gradients are summed.
  data_parallel,
  /// Every rank has a part of each weight, of its gradient and of its optimiser state.
  fully_sharded,
};

struct ShardingOptions {
  Strategy strategy = Strategy::fully_sharded;
  /// A smaller tensor is whole on every rank, as gathering it would cost more than it saves.
  int64_t min_bytes = 256_KiB;
  /// From a step's inputs, the number of things over which this rank's loss is a mean, as a 0-d tensor. By
  /// default, the size of the first input's first axis.
  std::function<Tensor(const std::vector<Tensor>& inputs)> weight;
};

template <class Step>
struct ShardedStep;

/// Copies share it. In a world of one rank it changes nothing. Every rank must make the same calls on it.
class Sharding {
 public:
  explicit Sharding(World world, ShardingOptions options = {});

  const World& world() const;

  /// Returns `create()`, such as a model with its optimiser. The large tensors in it keep their whole shapes,
  /// but each rank has memory for only its part, so they can be used only through this class. The small ones
  /// are ordinary tensors, with rank 0's values.
  ///
  /// When fully sharded, `create` is traced as a step is, and its ops then run with one tensor whole at a
  /// time.
  template <class Create>
  auto make(Create&& create) const {
    std::optional<std::decay_t<decltype(create())>> made;
    make_tensors([&] { made.emplace(create()); });
    return std::move(*made);
  }

  /// A step, to call, capture or plan, that takes this rank's part of a batch and does what `step` would do
  /// with all of it. In it `value_and_grad` gives the weighted mean of the ranks' losses, and its gradients.
  ///
  /// What `step` closes over must be the same on every rank, and what differs must be an input. It throws
  /// Error if it writes values that depend on its inputs alone to a sharded tensor.
  template <class Step>
  ShardedStep<Step> wrap(Step step) const {
    return {*this, std::move(step)};
  }

  /// This rank's rows of a whole batch, as a view. If they do not divide evenly, the first ranks get one
  /// more. Throws ShapeError if there are fewer rows than ranks.
  Tensor share(const Arg& batch) const;
  /// All of a tensor from `make`, on every rank.
  Tensor gather(const Arg& t) const;

  /// As optim::save_checkpoint, but into a folder that all ranks see, where each writes its own parts. The
  /// old checkpoint stays whole until every rank has written the new one.
  void save_checkpoint(const std::string& folder, const optim::Optimizer& optimizer,
                       const TensorMap& extra = {}, const Metadata& metadata = {}) const;
  /// Reads such a folder from a world of any size, or a file of optim::save_checkpoint. If it fails on one
  /// rank, all throw FormatError and none changes anything.
  Metadata load_checkpoint(const std::string& path, const optim::Optimizer& optimizer,
                           const TensorMap& extra = {}) const;
  /// As nn::Parameters::load, with each rank reading only its own parts.
  void load(const std::string& path, const nn::Parameters& parameters) const;

 private:
  template <class Step>
  friend struct ShardedStep;

  void make_tensors(const std::function<void()>& create) const;
  std::vector<Tensor> call(const detail::FlatStep& step, std::vector<Tensor> inputs) const;

  ShardingOptions options_;
  std::shared_ptr<detail::Shards> shards_;
};

/// What Sharding::wrap returns.
template <class Step>
struct ShardedStep {
  Sharding sharding;
  Step step;

  template <std::convertible_to<Tensor>... Inputs>
  auto operator()(const Inputs&... inputs) const {
    return detail::from_list<detail::StepResult<const Step, Inputs...>>(
        sharding.call(detail::flatten_step(step, std::index_sequence_for<Inputs...>{}), {inputs...}));
  }
};

}  // namespace snug
