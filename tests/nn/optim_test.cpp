#include <snug/snug.h>
#include <sys/resource.h>

#include <cmath>
#include <csignal>

#include "support/deterministic.h"
#include "support/files.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

using namespace optim;

nn::Parameters three_weights(DType dtype = f32) {
  return nn::Parameters({{"w", tensor_of({1, -2, 0.5}, dtype)}});
}

Tensor only_weight(const Optimizer& optimizer) { return optimizer.parameters().tensors()[0]; }

struct Optimizers : ModeTest {
  static Tensor after_three_steps(const Optimizer& optimizer) {
    const Tensor grads =
        tensor_of({0.1, 0.2, -0.3, -0.4, 0.1, 0, 0.2, 0.2, 0.5}, {3, 3}, only_weight(optimizer).dtype());
    for (int64_t i = 0; i < 3; ++i)
      call([&](const Tensor& grad) { optimizer.step({grad}); }, select(grads, 0, i));
    EXPECT_EQ(optimizer.steps().item<int64_t>(), 3);
    return only_weight(optimizer);
  }
};
SNUG_RUN_IN(Optimizers, every_mode);

// The expected weights in these two tests are from PyTorch 2.11, in f64.
TEST_P(Optimizers, AdamWFollowsPyTorch) {
  for (const DType dtype : {f64, f32}) {
    EXPECT_TRUE(has_values(after_three_steps(AdamW(three_weights(dtype), {.rate = 0.1, .weight_decay = 0.1})),
                           {0.938697219790416, -2.22718982224769, 0.621332012849002}));
  }
  const auto never = [](const std::string& /*name*/, const Tensor& /*parameter*/) { return false; };
  EXPECT_TRUE(has_values(after_three_steps(AdamW(three_weights(), {.rate = 0.1, .decays = never})),
                         {0.966967723464268, -2.28951400172804, 0.638842571005211}));
}

TEST_P(Optimizers, SGDFollowsPyTorch) {
  EXPECT_TRUE(has_values(after_three_steps(SGD(three_weights(), {.rate = 0.1})), {1.01, -2.05, 0.48}));
  EXPECT_TRUE(
      has_values(after_three_steps(SGD(three_weights(), {.rate = 0.1, .momentum = 0.9, .weight_decay = 0.1})),
                 {0.973258, -1.9811, 0.5023525}));
  EXPECT_TRUE(
      has_values(after_three_steps(SGD(three_weights(), {.rate = 0.1, .momentum = 0.9, .nesterov = true})),
                 {1.03601, -2.13388, 0.50817}));
}

/// The mean of many roundings has a deviation of half a step of the dtype, over the root of their number.
TEST_P(Optimizers, RoundSixteenBitWeightsWithoutBias) {
  constexpr int64_t count = 4096;
  for (const auto& [dtype, start, step] :
       {std::tuple{bf16, 1.5, 0x1p-7}, {bf16, -1.5, 0x1p-7}, {f16, 1.5, 0x1p-10}, {f16, -0x1p-20, 0x1p-24}}) {
    const SGD optimizer(nn::Parameters({{"w", full({count}, start, dtype)}}), {.rate = step / 8});
    call([&](const Tensor& grad) { optimizer.step({grad}); }, ones({count}, dtype));
    const Tensor steps = (start - only_weight(optimizer).to(f64)) / step;
    EXPECT_TRUE(all((steps == 0) | (steps == 1)).item<bool>());
    EXPECT_NEAR(mean(steps).item<double>(), 0.125, 4 * 0.5 / std::sqrt(count)) << start;
  }
}

TEST_P(Optimizers, KeepSixteenBitValuesThatNeedNoRounding) {
  for (const DType dtype : {bf16, f16}) {
    const Tensor values = tensor_of({0, -0.0, 1, -3, 0x1p-24, 65280, INFINITY, -INFINITY, NAN}, dtype);
    const Tensor weights = clone(broadcast_to(values, {64, 9}));
    const Tensor before = clone(weights);
    const SGD optimizer(nn::Parameters({{"w", weights}}), {.rate = 1e-3});
    call([&](const Tensor& grad) { optimizer.step({grad}); }, zeros_like(weights));
    call([&](const Tensor& grad) { optimizer.step({grad}, full({}, false)); }, ones_like(weights));
    EXPECT_TRUE(equal(weights, before));
  }
}

TEST_P(Optimizers, RoundAsTheReferenceDoesWhateverTheLayout) {
  // The rate is a power of two, so the value before rounding is the same everywhere.
  const auto step = [](const Tensor& weights, const Tensor& grad) {
    SGD(nn::Parameters({{"w", weights}}), {.rate = 0x1p-9}).step({grad});
    return clone(weights);
  };
  for (const DType dtype : {bf16, f16}) {
    Tensor weights;
    Tensor grad;
    Tensor expected;
    on_reference([&] {
      weights = transpose(sample({70, 9}, dtype));
      grad = sample({9, 70}, dtype);
      expected = step(mirror({weights}, Device::cpu())[0], grad);
    });
    const std::vector<Tensor> inputs = mirror({weights, grad}, device());
    EXPECT_TRUE(equal(call(step, inputs[0], inputs[1]), expected));
  }
}

struct SmallUpdates : ModeTest {
  static Tensor many_ones(DType dtype) { return ones({device().is_cuda() ? 4096 : 256}, dtype); }

  static void take_steps(const Optimizer& optimizer, int steps, double gradient) {
    const Tensor grad = full_like(only_weight(optimizer), gradient);
    const auto step = [&] { optimizer.step({grad}); };
    const std::function<void()> run = captured() ? std::function<void()>(Pool().capture(step)) : step;
    for (int i = 0; i < steps; ++i) run();
  }

  static double mean_of(const Tensor& t) { return mean(t.to(f64)).item<double>(); }
};
SNUG_RUN_IN(SmallUpdates, eager_and_captured);

TEST_P(SmallUpdates, AddUpInAdamWsWeightsAndMoments) {
  const Tensor generator = clone(generator_state());
  const AdamW optimizer(nn::Parameters({{"w", many_ones(bf16)}}), {.rate = 3e-4, .weight_decay = 0});
  take_steps(optimizer, 1000, 1);
  EXPECT_NEAR(mean_of(only_weight(optimizer)), 0.7, 0.01);
  // Rounded to nearest, the second moment stops at 0.25, and never decays.
  const Tensor& square = optimizer.state().at("w.exp_avg_sq");
  EXPECT_NEAR(mean_of(square), 1 - std::pow(0.999, 1000), 0.01);
  take_steps(optimizer, 500, 0);
  EXPECT_NEAR(mean_of(square), (1 - std::pow(0.999, 1000)) * std::pow(0.999, 500), 0.01);
  EXPECT_TRUE(equal(generator_state(), generator));
}

TEST_P(SmallUpdates, AddUpInWeightDecayAndMomentum) {
  for (const DType dtype : {bf16, f16}) {
    const AdamW decaying(nn::Parameters({{"w", many_ones(dtype)}}), {.rate = 1e-3, .weight_decay = 0.2});
    take_steps(decaying, 500, 0);
    EXPECT_NEAR(mean_of(only_weight(decaying)), std::pow(1 - 2e-4, 500), 0.01);
  }
  const SGD rolling(nn::Parameters({{"w", many_ones(bf16)}}), {.rate = 1e-6, .momentum = 0.999});
  take_steps(rolling, 1000, 1);
  const double velocity = 1000 * (1 - std::pow(0.999, 1000));
  EXPECT_NEAR(mean_of(rolling.state().at("w.momentum_buffer")), velocity, 10);
  EXPECT_NEAR(mean_of(only_weight(rolling)), 1 - 1e-3 * (1000 - 0.999 * velocity), 0.01);
}

SNUG_SUITE(Gradients, eager_and_captured);

TEST_P(Gradients, AreClippedThoughTheirSquaresAreOutOfRange) {
  const auto step = [](const Tensor& grad) {
    const Clipped clipped = clip_grad_norm({slice(grad, 0, 0, 36), slice(grad, 0, 36, 100)}, 1);
    return std::tuple{concat(clipped.grads), clipped.norm};
  };
  for (const auto& [dtype, size] : {std::pair{f32, 1e20}, {bf16, 0x1p100}, {f64, 1e200}, {f16, 60000}}) {
    const auto [clipped, norm] = call(step, full({100}, size, dtype));
    EXPECT_TRUE(has_values(clipped, std::vector(100, 0.1)));
    EXPECT_TRUE(has_values(norm, {10 * size}));
  }
  EXPECT_TRUE(has_values(std::get<1>(call(step, full({100}, 1e-30))), {1e-29}));
  EXPECT_TRUE(has_values(std::get<1>(call(step, full({100}, 1e-200, f64))), {1e-199}));
  EXPECT_TRUE(has_values(std::get<1>(call(step, complex(full({100}, 3.0), full({100}, 4.0)))), {50}));
}

TEST_P(Gradients, AreClippedAsOneVector) {
  const auto clip_to = [](double max_norm) {
    const auto step = [&](const Tensor& a, const Tensor& b) {
      const Clipped clipped = clip_grad_norm({a, b}, max_norm);
      return std::tuple{clipped.grads[0], clipped.grads[1], clipped.norm};
    };
    return call(step, tensor_of({300, 400}, f16), tensor_of({1200}));
  };
  const auto [a, b, norm] = clip_to(13);
  EXPECT_TRUE(equal(a, tensor_of({3, 4}, f16)));
  EXPECT_TRUE(has_values(b, {12}));
  EXPECT_TRUE(has_values(norm, {1300}));
  EXPECT_TRUE(equal(std::get<1>(clip_to(2000)), tensor_of({1200})));
}

TEST_P(Gradients, ThatOverflowSkipTheStepAndHalveTheScale) {
  const AdamW optimizer(three_weights(), {.rate = 0.5, .weight_decay = 0});
  const LossScaler scaler({.initial = 8, .growth_interval = 2});
  const auto step = [&](const Tensor& grad) {
    const auto [grads, finite] = scaler.unscale({grad});
    optimizer.step(grads, finite);
    return grads[0];
  };
  call(step, tensor_of({1, INFINITY, 1}, f16));
  EXPECT_TRUE(has_values(only_weight(optimizer), {1, -2, 0.5}));
  EXPECT_TRUE(has_values(optimizer.state().at("w.exp_avg"), {0, 0, 0}));
  EXPECT_EQ(optimizer.steps().item<int64_t>(), 0);

  EXPECT_TRUE(equal(call(step, tensor_of({4, 8, -4}, f16)), tensor_of({1, 2, -1})));
  EXPECT_TRUE(has_values(only_weight(optimizer), {0.5, -2.5, 1}));
  EXPECT_EQ(scaler.scale().item<float>(), 4);
  call(step, tensor_of({4, 8, -4}, f16));
  EXPECT_EQ(scaler.scale().item<float>(), 8);
}

SNUG_SUITE(Replays, each_device);

TEST_P(Replays, AccumulateGradients) {
  const nn::Parameters parameters = three_weights(bf16);
  const GradientAccumulator accumulator(parameters);
  Pool pool;
  const auto add = pool.capture([&](const Tensor& grad) { accumulator.add({grad}); }, Spec{{3}, bf16});
  const auto take_mean = pool.capture([&] { return accumulator.take_mean()[0]; });
  for (const double first : {1024, 1, 1, 2}) add(tensor_of({first, 5, 0}, bf16));
  EXPECT_TRUE(equal(take_mean(), tensor_of({257, 5, 0})));
  EXPECT_TRUE(equal(take_mean(), zeros({3})));
}

TEST_P(Replays, AddGradientsIntoState) {
  const Tensor w = randn({8, 4});
  const Tensor x = randn({6, 8});
  const Tensor total = zeros_like(w);
  const auto gradient = [&] {
    return value_and_grad([&] { return sum(square(matmul(x, w))); }, {w}).grads[0];
  };
  const auto replay = Pool().capture([&] { total += gradient(); });
  for (int i = 0; i < 4; ++i) replay();
  EXPECT_TRUE(close(total, 4 * gradient()));
}

TEST_P(Replays, AdvanceTheRateAndTheBiasCorrection) {
  const AdamW eager(three_weights());
  const AdamW captured(three_weights());
  const auto step = [](const AdamW& optimizer, const Tensor& grad) {
    optimizer.rate().assign(
        linear_decay(optimizer.steps(), {.peak = 0.5, .total = 6, .warmup = 2, .floor = 0.1}));
    optimizer.step({grad});
  };
  const auto replay = Pool().capture([&](const Tensor& grad) { step(captured, grad); }, Spec{{3}});
  for (const double rate : {0.25, 0.5, 0.5, 0.4, 0.3, 0.2, 0.1, 0.1}) {
    const Tensor grad = randn({3});
    step(eager, grad);
    replay(grad);
    EXPECT_TRUE(has_values(captured.rate(), {rate}));
    EXPECT_TRUE(close(only_weight(captured), only_weight(eager)));
  }
}

/// A small model that learns from random batches, with everything that a checkpoint must hold.
struct Training {
  nn::Parameters parameters;
  nn::Embedding embed{parameters, "embed", 10, 32};
  nn::Linear head{parameters, "head", 32, 10};
  AdamW optimizer{parameters};
  LossScaler scaler{{.growth_interval = 2}};
  Graph<Tensor> replay = Pool().capture([this] {
    const Tensor ids = randint(0, 10, {512});
    const auto scaled_loss = [&] {
      return cross_entropy(head(nn::dropout(embed(ids).to(f16), 0.1)), ids) * scaler.scale();
    };
    const auto [loss, grads] = value_and_grad(scaled_loss, parameters.tensors());
    Tensor unscaled_loss = loss / scaler.scale();
    const auto unscaled = scaler.unscale(grads);
    optimizer.rate().assign(cosine_decay(optimizer.steps(), {.peak = 0.02, .total = 12}));
    optimizer.step(clip_grad_norm(unscaled.grads, 1).grads, unscaled.finite);
    return unscaled_loss;
  });

  double loss_after(int steps) const {
    for (int i = 1; i < steps; ++i) replay();
    return replay().item<double>();
  }
};

TEST_P(Replays, ResumeBitForBit) {
  const Deterministic mode;
  const TemporaryFolder folder;
  const Training unbroken;
  const double early = unbroken.loss_after(5);
  save_checkpoint(folder / "run", unbroken.optimizer, unbroken.scaler.state(), {{"note", "five"}});
  const double late = unbroken.loss_after(7);
  EXPECT_LT(late, early);

  const Training resumed;
  EXPECT_EQ(load_checkpoint(folder / "run", resumed.optimizer, resumed.scaler.state()),
            (Metadata{{"note", "five"}}));
  EXPECT_EQ(resumed.loss_after(7), late);
  for (const auto& [name, weight] : unbroken.parameters.named()) {
    EXPECT_TRUE(equal(resumed.parameters.named().at(name), weight)) << name;
  }
}

TEST(Schedules, RiseThenFollowACosine) {
  const Tensor rates = cosine_decay(arange(7), {.peak = 3, .total = 5, .warmup = 2, .floor = 1});
  EXPECT_TRUE(has_values(rates, {1.5, 3, 3, 2.5, 1.5, 1, 1}));
}

/// The kernel signals a process whose file reaches the limit, which puts its death at a known byte.
void die_at_byte(rlim_t count) {
  std::signal(SIGXFSZ, [](int /*signal*/) { std::raise(SIGKILL); });
  const rlimit limit{count, count};
  setrlimit(RLIMIT_FSIZE, &limit);
}

TEST(CheckpointDeathTest, AKilledSaveLeavesTheLastOneWhole) {
  const TemporaryFolder folder;
  const std::string path = folder / "run";
  const AdamW optimizer(nn::Parameters({{"w", ones({1 << 16})}}));
  save_checkpoint(path, optimizer);
  const std::string saved = read_file(path);

  optimizer.step({ones({1 << 16})});
  for (const size_t byte : {size_t{4}, saved.size() / 2, saved.size() - 1}) {
    EXPECT_EXIT((die_at_byte(byte), save_checkpoint(path, optimizer)), testing::KilledBySignal(SIGKILL), "");
    EXPECT_TRUE(read_file(path) == saved) << byte;
  }
  load_checkpoint(path, optimizer);
  EXPECT_EQ(optimizer.steps().item<int64_t>(), 0);
  EXPECT_TRUE(equal(only_weight(optimizer), ones({1 << 16})));
}

TEST(Checkpoint, RefusesOtherFiles) {
  const TemporaryFolder folder;
  const std::string path = folder / "run";
  const AdamW optimizer(three_weights());
  const auto load = [&] { load_checkpoint(path, optimizer); };
  optimizer.parameters().save(path);
  EXPECT_TRUE(throws<FormatError>(load, {path, "not a training checkpoint"}));
  save_safetensors(path, {}, {{"snug.checkpoint_version", "2"}});
  EXPECT_TRUE(throws<FormatError>(load, {"version '2'"}));
  save_checkpoint(path, SGD(three_weights()));
  EXPECT_TRUE(throws<FormatError>(load, {"lacks", "w.exp_avg"}));
}

TEST(OptimizerErrors, NameTheCause) {
  const SGD optimizer(three_weights());
  EXPECT_TRUE(throws<ShapeError>([&] { optimizer.step({}); }, {"0 gradients", "1 parameters"}));
  EXPECT_TRUE(throws<ShapeError>([&] { optimizer.step({zeros({1})}); }, {"'w'", "(1,)"}));
  EXPECT_TRUE(throws<TypeError>([&] { optimizer.step({zeros({3})}, ones({})); }, {"boolean"}));
  EXPECT_TRUE(throws<Error>([] { AdamW(three_weights(), {.beta2 = 1}); }, {"beta"}));
  EXPECT_TRUE(throws<Error>([] { SGD(three_weights(), {.rate = NAN}); }, {"rate"}));
  EXPECT_TRUE(throws<Error>([] { SGD(nn::Parameters{}); }, {"needs parameters"}));
  EXPECT_TRUE(
      throws<Error>([] { cosine_decay(arange(1), {.peak = 1, .total = 2, .warmup = 3}); }, {"warmup"}));
}

}  // namespace
}  // namespace snug::test
