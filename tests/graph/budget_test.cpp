// What the planner does to a step that is over budget.

#include <snug/snug.h>

#include <algorithm>

#include "support/fixtures.h"

namespace snug::test {
namespace {

using Kind = Measure::Kind;

bool has_measure(const Plan& plan, Kind kind) {
  return std::ranges::count(plan.measures, kind, &Measure::kind) > 0;
}

/// The options that leave the arena this share of what it would take.
template <class Step, class... Inputs>
PoolOptions with_share(double share, const Step& step, const Inputs&... inputs) {
  PoolOptions options{.gemm_workspace = 0};
  const Plan free = plan(options, step, inputs...);
  options.budget = free.peak - static_cast<int64_t>((1 - share) * static_cast<double>(free.arena));
  return options;
}

/// Layers with dropout, trained by plain gradient descent.
struct Network {
  Network(int layers, int64_t width) {
    for (int i = 0; i < layers; ++i) weights.push_back(sample({width, width}).to(default_device()) / 4);
  }

  Tensor operator()(const Tensor& x) const {
    const auto loss = [&] {
      Tensor t = x;
      for (const Tensor& weight : weights) t = t + nn::dropout(tanh(matmul(layer_norm(t), weight)), 0.5);
      // A norm of all the rows, so that they cannot be taken in tiles.
      return sqrt(mean(square(t - mean(t))));
    };
    const auto [value, grads] = value_and_grad(loss, weights);
    for (size_t i = 0; i < weights.size(); ++i) weights[i] -= grads[i];
    return value;
  }

  std::vector<Tensor> weights;
};

auto head_of(const Tensor& weight, bool takes_root = false) {
  return [weight, takes_root](const Tensor& x, const Tensor& labels) {
    const auto loss = [&] {
      const Tensor value = cross_entropy(matmul(x, weight), labels);
      return takes_root ? sqrt(value) : value;
    };
    const auto [value, grads] = value_and_grad(loss, {x, weight});
    return std::tuple(value, grads[0], grads[1]);
  };
}

constexpr std::array captured_modes = {Mode::cpu_captured, Mode::gpu_captured};
SNUG_SUITE(Budgets, captured_modes);

TEST_P(Budgets, LeaveAStepThatFitsAsItIs) {
  const Network network(3, 16);
  const Spec x{{64, 16}};
  const Plan free = plan(network, x);
  const Plan exact = Pool(device(), {.budget = free.peak}).capture(network, x).plan();
  EXPECT_TRUE(exact.measures.empty());
  EXPECT_EQ(exact.kernels.size(), free.kernels.size());
  EXPECT_EQ(exact.added_seconds, 0);
}

TEST_P(Budgets, UpdateEachWeightWhenItsGradientIsReady) {
  const Network network(12, 128);
  const Tensor x = sample({2, 128}).to(device());
  const auto graph = Pool(device(), with_share(0.5, network, x)).capture(network, x);
  ASSERT_EQ(graph.plan().measures.size(), 1);
  EXPECT_EQ(graph.plan().measures[0].kind, Kind::reorder);
  EXPECT_TRUE(verify(graph, x).ok());
}

TEST_P(Budgets, RecomputeRandomValuesToTheSameBits) {
  const Network network(8, 16);
  Network twin = network;
  for (Tensor& weight : twin.weights) weight = clone(weight);
  const Tensor x = sample({512, 16}).to(device());
  const auto lean = Pool(device(), with_share(0.45, network, x)).capture(network, x);
  const auto free = Pool(device(), {.gemm_workspace = 0}).capture(twin, x);
  EXPECT_TRUE(has_measure(lean.plan(), Kind::recompute));
  EXPECT_GT(lean.plan().added_seconds, 0);
  EXPECT_EQ(lean.plan().unconstrained_peak, free.plan().peak);
  for (const auto& graph : {lean, free}) {
    seed(5);
    graph(x);
    graph(x);
  }
  for (size_t i = 0; i < twin.weights.size(); ++i) EXPECT_TRUE(close(network.weights[i], twin.weights[i]));
}

TEST_P(Budgets, TileAPlainCrossEntropyAndItsGradients) {
  for (const DType dtype : {f32, bf16}) {
    for (const bool takes_root : {false, true}) {
      const auto step = head_of(sample({8, 520}, dtype).to(device()), takes_root);
      // No number of tiles divides these rows evenly.
      const Tensor x = sample({2, 211, 8}, dtype).to(device());
      const Tensor labels = sample({2, 211}, i64, {0, 520}).to(device());
      const auto graph = Pool(device(), with_share(0.2, step, x, labels)).capture(step, x, labels);
      EXPECT_TRUE(has_measure(graph.plan(), Kind::tile));
      EXPECT_EQ(has_measure(graph.plan(), Kind::recompute), takes_root);
      const Verification verification = verify(graph, x, labels);
      EXPECT_TRUE(verification.ok()) << to_string(verification);
    }
  }
}

TEST_P(Budgets, AddTheTilesOfA16BitSumInF32) {
  // In bf16, 256 + 1 is 256, and no tile here has more than a few hundred terms.
  const auto step = [](const Tensor& x) { return sum(matmul(x, ones({2, 256}, bf16)), 0); };
  const Tensor x = full({4096, 2}, 0.5, bf16);
  slice(x, 0, 0, 1).assign(1 << 15);
  const auto graph = Pool(device(), with_share(0.03, step, x)).capture(step, x);
  EXPECT_TRUE(has_measure(graph.plan(), Kind::tile));
  EXPECT_TRUE(equal(graph(x), full({256}, 65536 + 4096, bf16)));
}

TEST_P(Budgets, RefuseWithRemediesThatWork) {
  const Network network(4, 16);
  const PoolOptions options = with_share(0.02, network, Spec{{1000, 16}});
  Pool pool(device(), options);
  try {
    pool.capture(network, Spec{{1000, 16}});
    FAIL() << "it fits";
  } catch (const OverBudget& error) {
    const int64_t rows = error.largest_leading_dimension();
    EXPECT_TRUE(internal::mentions(
        error.what(), {fmt::format("smallest budget that works is {} bytes", error.needed()),
                       fmt::format("leading dimension of {}", rows), "f32 (1000, 16)", "budget_test.cpp:"}));
    EXPECT_EQ(error.limit(), options.budget);
    EXPECT_EQ(pool.stats().total, 0);
    EXPECT_NO_THROW(
        Pool(device(), {.budget = error.needed(), .gemm_workspace = 0}).capture(network, Spec{{1000, 16}}));
    EXPECT_TRUE(pool.capture(network, Spec{{rows, 16}}).plan().fits());
    EXPECT_FALSE(plan(options, network, Spec{{rows + 1, 16}}).fits());
  }
}

TEST_P(Budgets, CanForbidChangesToTheStep) {
  const Network network(8, 16);
  PoolOptions options = with_share(0.6, network, Spec{{512, 16}});
  EXPECT_TRUE(plan(options, network, Spec{{512, 16}}).fits());
  options.fit = false;
  EXPECT_TRUE(throws<OverBudget>([&] { Pool(device(), options).capture(network, Spec{{512, 16}}); }));
}

TEST_P(Budgets, PlanTheLedgersPeakToTheByte) {
  const auto make = [] { return std::tuple(head_of(ones({8, 520})), ones({422, 8}), ones({422}, i64)); };
  const PoolOptions options{.budget = 300_KiB};
  set_default_device(Device::meta());
  const auto [step_on_meta, x_on_meta, labels_on_meta] = make();
  const Plan planned = plan(options, step_on_meta, x_on_meta, labels_on_meta);

  set_default_device(device());
  const int64_t before = memory_stats().live;
  const auto [step, x, labels] = make();
  reset_peak_memory();
  Pool(device(), options).capture(step, x, labels)(x, labels);
  EXPECT_EQ(memory_stats().peak - before, planned.peak);
  EXPECT_LE(planned.temporaries + planned.workspaces, planned.arena);
  EXPECT_EQ(planned.peak - planned.lower_bound, planned.arena - planned.temporaries - planned.workspaces);
}

}  // namespace
}  // namespace snug::test
