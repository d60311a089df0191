// Steps whose state is larger than their budget.

#include <snug/snug.h>

#include <algorithm>

#include "fusion/heavy_op.h"
#include "ir/link_copy.h"
#include "ir/trace.h"
#include "planner/planner.h"
#include "support/files.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

/// Eight layers of 64 KiB, and twice that in AdamW's moments.
struct Training {
  static constexpr int64_t width = 128, state = 8 * 3 * 64_KiB;

  explicit Training(Device device = default_device()) : optimizer(parameters_on(device)) {}

  static nn::Parameters parameters_on(Device device) {
    nn::Parameters parameters;
    for (int i = 0; i < 8; ++i)
      parameters.add(fmt::format("w{}", i), randn({width, width}, f32, device) / 12);
    return parameters;
  }

  std::vector<Tensor> weights() const { return optimizer.parameters().tensors(); }

  Tensor operator()(const Tensor& x) const {
    const auto loss = [&] {
      Tensor h = x;
      for (const Tensor& w : weights()) h = tanh(matmul(h, w));
      return mean(square(h - x));
    };
    const auto [value, grads] = value_and_grad(loss, weights());
    optimizer.step(grads);
    return value;
  }

  optim::AdamW optimizer;
};

const Spec batch{{8, Training::width}};
constexpr PoolOptions tight{.budget = 512_KiB, .gemm_workspace = 0, .host_budget = 2_MiB};

bool has_offloaded(const Plan& plan) {
  return std::ranges::count(plan.measures, Measure::Kind::offload, &Measure::kind) > 0;
}

SNUG_SUITE(HostBudget, captured_modes);

TEST_P(HostBudget, TrainsAsWithNoBudget) {
  const Tensor x = sample(batch.shape).to(device());
  seed(1);
  const Training whole;
  seed(1);
  const Training offloaded;
  const auto free = Pool(device(), {.gemm_workspace = 0}).capture(whole, x);
  const auto graph = Pool(device(), tight).capture(offloaded, x);
  EXPECT_TRUE(has_offloaded(graph.plan()));
  for (int step = 0; step < 3; ++step) EXPECT_TRUE(close(graph(x), free(x), {.roundings = Training::width}));
  EXPECT_TRUE(verify(graph, {x}, {.each_kernel = true}).ok());
  EXPECT_EQ(profile(graph, x).seconds.size(), graph.plan().kernels.size());
}

TEST_P(HostBudget, IsNotUsedByAStepThatFits) {
  const Plan planned = plan({.host_budget = 1_GiB}, Training(), batch);
  EXPECT_EQ(planned.host_peak, 0);
  EXPECT_TRUE(planned.measures.empty());
}

TEST_P(HostBudget, NeverHasTheStateOnTheDeviceWholeAndKeepsToThePlan) {
  const Plan planned = plan(tight, Training(Device::meta()), batch);
  seed(1);
  rand({1});  // The generator's own state is no part of this.
  const int64_t before = memory_stats().live;
  reset_peak_memory();
  const Training training = with_offloading(tight, [] { return Training(); });
  Pool pool(device(), tight);
  const auto graph = pool.capture(training, batch);
  const Tensor x = ones(batch.shape);
  graph(x);

  const MemoryStats stats = memory_stats();
  EXPECT_LE(stats.peak - before, tight.budget);
  EXPECT_LE(stats.offloaded_peak, tight.host_budget);
  EXPECT_EQ(stats.offloaded, planned.host_peak);
  EXPECT_EQ(pool.stats().host_total, planned.host_peak);
  EXPECT_EQ(pool.stats().total, planned.peak);
  EXPECT_GE(planned.host_state, Training::state - tight.budget);
  EXPECT_GE(planned.stored, planned.host_state);
}

TEST_P(HostBudget, LeavesStateAnOrdinaryTensor) {
  const Training training = with_offloading(tight, [] { return Training(); }), other;
  const auto graph = Pool(device(), tight).capture(training, batch);
  const Tensor x = ones(batch.shape);
  graph(x);
  const TemporaryFolder folder;
  optim::save_checkpoint(folder / "checkpoint", training.optimizer);
  optim::load_checkpoint(folder / "checkpoint", other.optimizer);
  for (size_t i = 0; i < other.weights().size(); ++i)
    EXPECT_TRUE(equal(training.weights()[i], other.weights()[i]));

  for (const Tensor& w : training.weights()) w.assign(0);
  EXPECT_TRUE(has_values(graph(x), {1}));
  optim::load_checkpoint(folder / "checkpoint", training.optimizer);
  EXPECT_TRUE(close(graph(x), other(x), {.roundings = Training::width}));
}

TEST_P(HostBudget, IsSharedByAPoolsGraphs) {
  const Training training;
  const auto forward = [&](Tensor h) {
    for (const Tensor& w : training.weights()) h = tanh(matmul(h, w));
    return sum(h);
  };
  const Tensor x = sample(batch.shape).to(device());
  Pool pool(device(), tight);
  const auto train = pool.capture(training, x);
  const auto evaluate = pool.capture(forward, x);
  EXPECT_GT(evaluate.plan().host_state, 0);
  EXPECT_EQ(pool.stats().host_state, train.plan().host_state);
  EXPECT_LE(pool.stats().total, tight.budget);
  train(x);
  EXPECT_TRUE(close(evaluate(x), forward(x), {.roundings = Training::width, .scale = 32}));
  EXPECT_TRUE(
      throws<OutOfMemory>([&] { Pool(device()).capture(forward, x); }, {"another graph", "host budget"}));
}

TEST_P(HostBudget, LeavesRoomForALaterGraphIfAsked) {
  const Training first, second;
  const Spec larger{{64, Training::width}};
  Pool pool(device(), {.budget = tight.budget, .gemm_workspace = 0, .host_budget = 2 * tight.host_budget});
  pool.leave_room(128_KiB);
  const auto graph = pool.capture(first, batch);
  EXPECT_LE(pool.stats().total, tight.budget - 128_KiB);
  pool.leave_room(0);
  EXPECT_TRUE(pool.capture(second, larger).plan().fits());
}

TEST_P(HostBudget, KeepsALaterGraphsStateOutOfAnEarlierOnesWay) {
  const PoolOptions options{
      .budget = tight.budget, .gemm_workspace = 0, .host_budget = 2 * tight.host_budget};
  rand({1});
  const int64_t before = memory_stats().live;
  reset_peak_memory();
  // The first to be made is the one that stays on the device.
  const auto [later, earlier] = with_offloading(options, [] { return std::array{Training(), Training()}; });
  Pool pool(device(), options);
  pool.leave_room(128_KiB);
  const auto first = pool.capture(earlier, batch);
  pool.leave_room(0);
  const auto second = pool.capture(later, batch);
  EXPECT_LE(memory_stats().peak - before, options.budget);
  EXPECT_LE(memory_stats().offloaded, options.host_budget);
}

TEST_P(HostBudget, LeavesASmallTensorOnTheDevice) {
  const auto [counter, training] =
      with_offloading(tight, [] { return std::pair(zeros({2}, i64), Training()); });
  Pool pool(device(), tight);
  const auto graph = pool.capture(training, batch);
  EXPECT_EQ(memory_stats().offloaded, graph.plan().host_peak);
}

TEST_P(HostBudget, MovesNeitherAnInputNorWhatWasMadeForOtherBudgets) {
  const Tensor x = with_offloading(tight, [] { return zeros({75_KiB}); });
  const Tensor other =
      with_offloading({.budget = 8_MiB, .host_budget = 8_MiB}, [] { return zeros({1_MiB}, u8); });
  const auto graph = Pool(device(), tight).capture([](const Tensor& in) { return sum(in); }, x);
  EXPECT_EQ(memory_stats().offloaded, 0);
}

TEST_P(HostBudget, GivesStateBackToAPoolWithRoom) {
  const Training training;
  Pool(device(), tight).capture(training, batch);
  EXPECT_GT(memory_stats().offloaded, 0);
  Pool(device()).capture(training, batch);
  EXPECT_EQ(memory_stats().offloaded, 0);
}

TEST_P(HostBudget, IsNamedByARefusal) {
  const Training training;
  PoolOptions options = tight;
  for (const int64_t too_little : {int64_t{0}, 256_KiB}) {
    options.host_budget = too_little;
    try {
      Pool(device(), options).capture(training, batch);
      FAIL() << "it fits";
    } catch (const OverBudget& error) {
      EXPECT_EQ(memory_stats().offloaded, 0);
      EXPECT_TRUE(internal::mentions(error.what(),
                                     {fmt::format("host budget of {} bytes", error.host_budget_needed())}));
      EXPECT_LT(error.host_budget_needed(), Training::state);
      EXPECT_LT(error.needed(), Training::state - too_little + tight.budget);
      options.host_budget = error.host_budget_needed();
      EXPECT_TRUE(plan(options, training, batch).fits());
    }
  }
}

TEST_P(HostBudget, SaysWhichStateCannotMove) {
  const Training training;
  const auto other = Pool(device()).capture(training, batch);
  EXPECT_TRUE(throws<OverBudget>([&] { Pool(device(), tight).capture(training, batch); },
                                 {"1.50 MiB of that state cannot move"}));
}

TEST_P(HostBudget, LimitsWhatIsMadeToo) {
  const PoolOptions options{.budget = 256_KiB, .host_budget = 256_KiB};
  EXPECT_TRUE(
      throws<OutOfMemory>([&] { with_offloading(options, [] { return Training(); }); }, {"neither memory"}));
  EXPECT_EQ(memory_stats().offloaded, 0);
  const auto make = [&] { return with_offloading(options, [] { return empty({160_KiB}, u8); }); };
  const Tensor first = make(), second = make();
  EXPECT_TRUE(throws<OutOfMemory>(make, {"neither memory"}));
  EXPECT_TRUE(throws<Error>([] { Pool(default_device(), {.host_budget = -1}); }, {"negative"}));
}

TEST(HostPlans, ShowBothMemoriesAndTheTraffic) {
  const Plan planned = plan(tight, Training(Device::meta()), batch);
  EXPECT_TRUE(
      internal::mentions(to_string(planned), {"The host holds " + format_bytes(planned.host_peak),
                                              "fetches " + format_bytes(planned.fetched), "offload: Keeps"}));
  EXPECT_TRUE(internal::mentions(to_json(planned), {fmt::format(R"("host_peak":{},)", planned.host_peak),
                                                    fmt::format(R"("stored":{},)", planned.stored)}));
}

TEST(HostPlans, GatherFromATableInPlace) {
  const Tensor table = empty({100'000, 1024}, f32, Device::meta());
  const auto step = [&](const Tensor& rows) { return take(table, rows, 0); };
  const Plan planned = plan({.budget = 1_MiB, .host_budget = 1_GiB}, step, Spec{{16}, i64});
  EXPECT_TRUE(planned.fits());
  EXPECT_EQ(planned.fetched, 16 * 4_KiB);
}

TEST(HostPlans, StreamOnlyWhatDoesNotFitAndHideTheCopies) {
  constexpr int64_t width = 8192, layer = 128_MiB;
  const Tensor stack = empty({32, width, width}, bf16, Device::meta());
  std::vector<Tensor> weights(32);
  for (Tensor& w : weights) w = empty({width, width}, bf16, Device::meta());
  const auto in_turn = [&](Tensor h) {
    for (const Tensor& w : weights) h = relu(matmul(h, w));
    return h;
  };
  const PoolOptions options{.budget = 16 * layer, .host_budget = 32 * layer};
  EXPECT_LE(plan(options, in_turn, Spec{{1, width}, bf16}).fetched, 18 * layer);

  // With so many rows, a product takes longer than fetching its weight.
  const PoolOptions roomy{.budget = 32 * layer, .host_budget = 32 * layer};
  const auto scanned = [&](const Tensor& x) {
    return scan(
               [](const Tensor& h, const Tensor& w) {
                 return std::pair{relu(matmul(h, w)), std::tuple<>()};
               },
               x, stack)
        .first;
  };
  const Spec rows{{4 * width, width}, bf16};
  for (const Plan& planned : {plan(roomy, in_turn, rows), plan(roomy, scanned, rows)}) {
    EXPECT_TRUE(planned.fits() && has_offloaded(planned));
    EXPECT_LT(planned.added_seconds, planned.expected_seconds / 10) << to_string(planned);
  }
}

TEST(HostPlans, StreamAWeightThatIsLargerThanTheBudget) {
  const Tensor w = empty({1 << 17, 4096}, bf16, Device::meta());
  const PoolOptions options{.budget = 512_MiB, .host_budget = 2_GiB};
  for (const int64_t rows : {1, 4, 64}) {
    EXPECT_TRUE(
        plan(
            options, [&](const Tensor& x) { return matmul(x, transpose(w)); }, Spec{{rows, 4096}, bf16})
            .fits())
        << rows;
  }
  EXPECT_TRUE(plan(
                  options, [&](const Tensor& x) { return matmul(x, w); }, Spec{{64, 1 << 17}, bf16})
                  .fits());
}

TEST(HostPlans, ReadNoWeightEarlyThatTheStepWrites) {
  const Tensor master = empty({1024, 1024}, f32, Device::meta()),
               stack = empty({8, 1024, 1024}, bf16, Device::meta());
  const auto step = [&](std::vector<Tensor>& x) {
    const Tensor shared = master.to(bf16);
    const auto body = [&](const Tensor& h, const Tensor& w) {
      return std::pair{matmul(matmul(h, transpose(shared)), transpose(w)), std::tuple<>()};
    };
    return std::vector{scan(body, x[0], stack).first};
  };
  const detail::PlannedStep planned = detail::plan_ir(detail::trace(step, {Spec{{1, 1024}, bf16}}, {}),
                                                      {.budget = 16_MiB, .host_budget = 1_GiB}, {});
  detail::StorageSet computed;
  int early = 0;
  for (const Node& node : planned.ir.nodes) {
    if (const auto fused = loop::Fused::of(node); fused && fused->is_constant) {
      ++early;
      EXPECT_FALSE(computed.contains(node.inputs[0].storage().get()));
    }
    if (detail::LinkCopy::of(node) == nullptr) computed.insert(node.outputs[0].storage().get());
  }
  EXPECT_GT(early, 0);
}

TEST(HostPlans, WorkWithSharding) {
  const Sharding sharding(World::meta(2, 0), {.min_bytes = 1_KiB});
  const Training training = sharding.make([] { return Training(Device::meta()); });
  const Plan planned = plan(tight, sharding.wrap(training), batch);
  EXPECT_TRUE(planned.fits());
  EXPECT_GT(planned.sent, 0);
  EXPECT_GT(planned.host_state, 0);
  EXPECT_LT(planned.host_state, Training::state / 2);
}

}  // namespace
}  // namespace snug::test
