#include "ranks/job.h"

namespace snug::test {
namespace {

// Sums are taken in another order, and AdamW divides by small gradients.
constexpr Tolerance after_training{.roundings = 4096};

struct Way {
  const char* name;
  Strategy strategy;
  int64_t min_bytes;
  bool is_captured;
};

void PrintTo(const Way& way, std::ostream* out) { *out << way.name; }

class Ranks : public OnEveryRank, public testing::WithParamInterface<Way> {
 protected:
  using Step = std::function<Tensor(const Tensor&, const Tensor&)>;

  /// Makes a model for one process, and from the same seed one for the ranks.
  template <class Create>
  auto both(const Create& create) const {
    seed(1);
    auto alone = create();
    seed(1);
    return std::pair(std::move(alone), sharding_.make(create));
  }

  /// Runs both for some batches, and compares what they return.
  void train(const Step& alone, const Step& sharded, const Tolerance& tolerance = after_training,
             const std::function<std::pair<Tensor, Tensor>(int64_t)>& batches = batch) const {
    Step step = sharding_.wrap(sharded);
    const Spec rows = sharding_.share(batch(0).first).spec();
    if (GetParam().is_captured) step = Pool().capture(step, rows, rows);
    for (int64_t number = 0; number < 4; ++number) {
      const auto [ids, targets] = batches(number);
      EXPECT_TRUE(close(step(sharding_.share(ids), sharding_.share(targets)), alone(ids, targets), tolerance))
          << "at step " << number;
    }
  }

  Sharding sharding_{world(), {.strategy = GetParam().strategy, .min_bytes = GetParam().min_bytes}};
};

INSTANTIATE_TEST_SUITE_P(, Ranks,
                         testing::Values(Way{"data_parallel", Strategy::data_parallel, 0, false},
                                         Way{"data_parallel_captured", Strategy::data_parallel, 0, true},
                                         Way{"sharded", Strategy::fully_sharded, 0, false},
                                         Way{"sharded_captured", Strategy::fully_sharded, 0, true},
                                         Way{"matrices_sharded_captured", Strategy::fully_sharded, 256,
                                             true}),
                         testing::PrintToStringParamName());

TEST_P(Ranks, GiveTheLossesAndWeightsOfOneProcess) {
  const auto [alone, sharded] = both([] { return Training(); });
  EXPECT_TRUE(same_tensors(sharding_, sharded.model.parameters.named(), alone.model.parameters.named(), {0}));
  train(alone, sharded);
  EXPECT_TRUE(same_tensors(sharding_, sharded.model.parameters.named(), alone.model.parameters.named(),
                           after_training));
  EXPECT_TRUE(same_tensors(sharding_, sharded.optimizer.state(), alone.optimizer.state(), after_training));
  EXPECT_EQ(sharded.optimizer.steps().item<int>(), 4);
}

TEST_P(Ranks, TrainFiltersThatHaveTheirChannelsLast) {
  const auto [alone, sharded] = both([] {
    const Tensor filters = moveaxis(randn({6, 3, 3, 4}) / 6, -1, 1);
    return optim::AdamW(nn::Parameters({{"filters", filters}}));
  });
  const auto step_of = [](const optim::AdamW& optimizer) {
    return [&optimizer](const Tensor& ids, const Tensor& /*targets*/) {
      const Tensor images = sin(reshape(ids, {ids.shape(0), 1, 1, -1}) * reshape(arange(12, f32), {4, 3, 1}));
      const std::vector<Tensor> weights = optimizer.parameters().tensors();
      const auto [loss, grads] =
          value_and_grad([&] { return mean(square(conv2d(images, weights[0]))); }, weights);
      optimizer.step(grads);
      return loss;
    };
  };
  train(step_of(alone), step_of(sharded));
  EXPECT_TRUE(
      same_tensors(sharding_, sharded.parameters().named(), alone.parameters().named(), after_training));
}

TEST_P(Ranks, WeighTheirLossesAsTheyAreTold) {
  ShardingOptions options{.strategy = GetParam().strategy, .min_bytes = GetParam().min_bytes};
  options.weight = [](const std::vector<Tensor>& inputs) { return sum(inputs[1] != -100); };
  sharding_ = Sharding(world(), options);
  const auto [alone, sharded] = both([] { return Training(); });
  train(alone, sharded, after_training, [](int64_t number) {
    const auto [ids, targets] = batch(number);
    slice(flatten(targets), 0, 0, 6 * number).assign(-100);  // In the end, all of rank 0's in a world of 4.
    return std::pair(ids, targets);
  });
}

/// Computes in f32 over f64 weights, scales its loss, and updates after two passes.
struct Accumulating {
  Accumulating() { model.compute = f32; }

  Tensor operator()(const Tensor& ids, const Tensor& targets) const {
    Tensor total = zeros({});
    for (const int64_t column : {0, 2}) {
      const auto loss = [&] {
        return model.loss(slice(ids, 1, column, column + 2), slice(targets, 1, column, column + 2)) *
               scaler.scale();
      };
      const auto [value, grads] = value_and_grad(loss, model.parameters.tensors());
      accumulator.add(grads);
      total = total + value / scaler.scale();
    }
    const auto unscaled = scaler.unscale(accumulator.take_mean());
    optimizer.step(unscaled.grads, unscaled.finite);
    return total;
  }

  Model model;
  optim::SGD optimizer{model.parameters, {.rate = 0.1, .momentum = 0.9, .weight_decay = 0.01}};
  optim::GradientAccumulator accumulator{model.parameters};
  optim::LossScaler scaler{{.growth_interval = 2}};
};

TEST_P(Ranks, AccumulateScaleAndMixPrecisions) {
  const auto [alone, sharded] = both([] { return Accumulating(); });
  train(alone, sharded, {.roundings = 64});
  for (const auto& [name, weight] : sharded.model.parameters.named())
    EXPECT_TRUE(
        close(sharding_.gather(weight).to(f32), alone.model.parameters.named().at(name), {.roundings = 64}))
        << name;
}

/// Nothing in its update can be done on a flat part of a weight, and one weight is stored transposed.
struct Unusual {
  Unusual() { select(table, 0, 3).assign(0); }

  Tensor operator()(const Tensor& ids, const Tensor& targets) const {
    const auto loss = [&] { return cross_entropy(matmul(take(table, ids), output), targets); };
    const auto [value, grads] = value_and_grad(loss, {table, output, unused});
    table -= 0.1 * matmul(grads[0], matmul(transpose(grads[0]), grads[0])) + grads[0];
    slice(output, 0, 1, 4) -= slice(grads[1], 0, 1, 4);
    output /= sqrt(sum(square(output), 0, true));
    unused += grads[2] + max(abs(grads[0]));
    return value + mean(table);
  }

  Tensor table = randn({Model::words, 5}, f64);
  Tensor output = transpose(randn({Model::words, 5}, f64));
  Tensor unused = ones({37}, f64);
};

TEST_P(Ranks, RunAnyUpdate) {
  const auto [alone, sharded] = both([] { return Unusual(); });
  train(alone, sharded);
  const auto named = [](const Unusual& u) {
    return TensorMap{{"table", u.table}, {"output", u.output}, {"unused", u.unused}};
  };
  EXPECT_TRUE(same_tensors(sharding_, named(sharded), named(alone), after_training));
}

TEST_P(Ranks, KeepTheGradientsOfTheirOwnRows) {
  const auto [alone, sharded] = both([] { return randn({1, 41}, f64); });
  const auto step_of = [](const Tensor& w) {
    // A rank with one row has an input of just the weight's shape.
    return [w](const Tensor& x) { return value_and_grad([&] { return mean(sin(x * w)); }, {x}).grads[0]; };
  };
  const Tensor x = randn({ranks() + 1, 41}, f64);
  const Tensor own = sharding_.share(x);
  const auto step = sharding_.wrap(step_of(sharded));
  EXPECT_TRUE(close(GetParam().is_captured ? Pool().capture(step, own)(own) : step(own),
                    sharding_.share(step_of(alone)(x))));
}

TEST_P(Ranks, DrawTheRandomNumbersOfAnUnwrappedStep) {
  const auto draw = [] { return std::pair(rand({9}), rand({9})); };
  const auto step = sharding_.wrap(draw);
  const std::function<std::pair<Tensor, Tensor>()> wrapped =
      GetParam().is_captured ? std::function<std::pair<Tensor, Tensor>()>(Pool().capture(step)) : step;
  seed(rank());
  const std::array expected = {draw(), draw()};
  seed(rank());
  for (const auto& pair : expected) EXPECT_TRUE(equal(wrapped().second, pair.second));
}

using ShardedTensors = OnEveryRank;

TEST_F(ShardedTensors, AreNeverAllWholeOnOneRank) {
  SNUG_NEEDS_RANKS();
  constexpr int64_t each = 96_KiB;
  const int64_t before = memory_stats(world().device()).live;
  reset_peak_memory(world().device());
  const Sharding sharding(world(), {.min_bytes = 1_KiB});
  const auto weights = sharding.make([] {
    std::vector<Tensor> made;
    for (int i = 0; i < 8; ++i) made.push_back(empty({each / 4}).assign(rand({each / 4})));
    for (const Tensor& t : made) t *= 2;
    return made;
  });
  const MemoryStats stats = memory_stats(world().device());
  EXPECT_EQ(stats.live - before, 8 * each / ranks());
  EXPECT_LE(stats.peak - before, 8 * each / ranks() + each + 4_KiB);
}

TEST_F(ShardedTensors, StartFromRankZerosValuesWhereTheyAreWhole) {
  for (const Strategy strategy : {Strategy::data_parallel, Strategy::fully_sharded}) {
    seed(0);
    const Tensor expected = rand({5});
    seed(rank());
    EXPECT_TRUE(equal(Sharding(world(), {.strategy = strategy}).make([] { return rand({5}); }), expected));
  }
}

TEST_F(ShardedTensors, RefuseUsesThatWouldBeWrong) {
  SNUG_NEEDS_RANKS();
  const Sharding sharding(world(), {.min_bytes = 0});
  const Tensor w = sharding.make([] { return ones({40}); });
  const Tensor x = ones({40});
  EXPECT_TRUE(throws<CaptureError>([&] { sum(w); }, {"spread over the ranks", "Sharding::gather"}));
  EXPECT_TRUE(throws<CaptureError>([&] { w.to_vector<float>(); }, {"spread over the ranks"}));
  EXPECT_TRUE(throws<Error>([&] { sharding.wrap([&](const Tensor& in) { w += in * 2; })(x); },
                            {"differ between ranks"}));
  EXPECT_TRUE(throws<Error>([&] { Sharding(world()).gather(w); }, {"another Sharding"}));
  EXPECT_TRUE(throws<ShapeError>([&] { sharding.share(ones({1, 4})); }, {"no row for each"}));

  sharding.wrap([&](const Tensor& in) { w += all_reduce(in, world()); })(x);
  EXPECT_TRUE(equal(sharding.gather(w), x * (1 + ranks())));
}

}  // namespace
}  // namespace snug::test
