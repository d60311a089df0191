#include <algorithm>
#include <csignal>
#include <thread>

#include "ranks/job.h"

namespace snug::test {
namespace {

/// One step of gradient descent. Returns the loss.
Tensor descend(const auto& loss, const std::vector<Tensor>& weights) {
  const auto [value, grads] = value_and_grad(loss, weights);
  for (size_t i = 0; i < weights.size(); ++i) weights[i] -= grads[i];
  return value;
}

class Agreement : public OnEveryRank {
 protected:
  void SetUp() override {
    OnEveryRank::SetUp();
    SNUG_NEEDS_RANKS();
  }

  static std::string last_rank() { return fmt::format("rank {} of {}", ranks() - 1, ranks()); }

  const Sharding sharding_{world(), {.min_bytes = 0}};
  const Tensor ids_ = sharding_.share(batch(0).first.to(world().device()));
};

TEST_F(Agreement, ARankThatCannotFitStopsAllWithItsMemoryReport) {
  const auto step = sharding_.wrap(sharding_.make([] { return Training(); }));
  Pool pool(world().device(), {.budget = is_last() ? 4_KiB : unlimited});
  EXPECT_TRUE(all_throw<OutOfMemory>([&] { pool.capture(step, ids_, ids_); },
                                     {last_rank(), "4.00 KiB", "shard of", "job.cpp:"}));
  EXPECT_EQ(pool.stats().total, 0);
  EXPECT_TRUE(isfinite(Pool().capture(step, ids_, ids_)(ids_, ids_)).item<bool>());
}

TEST_F(Agreement, ARankWithNoRoomForItsShardsStopsAll) {
  const Device device = world().device();
  if (is_last()) set_memory_budget(memory_stats(device).live + 16_KiB, device);
  EXPECT_TRUE(all_throw<OutOfMemory>([&] { sharding_.make([] { return ones({1 << 20}); }); }, {last_rank()}));
  set_memory_budget(unlimited, device);
}

TEST_F(Agreement, NamesTheFirstCollectiveThatDiffers) {
  const auto other_shape = [](const Tensor& x) {
    return all_gather(slice(all_reduce(x, world()), 0, 0, is_last() ? 3 : 4), world());
  };
  EXPECT_TRUE(all_throw<RankError>(
      [&] { Pool().capture(other_shape, Spec{{4}}); },
      {last_rank(), "number 2", "all_gather of f32 (3,)", "all_gather of f32 (4,)", "agreement_test.cpp:"}));
  const auto one_fewer = [](const Tensor& x) {
    return is_last() ? all_reduce(x, world()) : broadcast(all_reduce(x, world()), world());
  };
  EXPECT_TRUE(all_throw<RankError>([&] { Pool().capture(one_fewer, Spec{{4}}); },
                                   {last_rank(), "missing", "broadcast from rank 0"}));
}

TEST_F(Agreement, AStepThatThrowsOnOneRankThrowsOnAll) {
  const auto step = sharding_.wrap([](const Tensor& x) { return reshape(x, {is_last() ? 5 : 4}); });
  EXPECT_TRUE(all_throw<RankError>([&] { Pool().capture(step, Spec{{4}}); }, {last_rank(), "reshape"}));
}

TEST_F(Agreement, AllPrefetchAsFarAsTheTightestBudgetAllows) {
  const auto create = [] { return Training(Model(f64, 6, 61)); };
  const Training alone = create();
  seed(1);
  const auto step = sharding_.wrap(sharding_.make(create));
  const auto plan_with = [&](int64_t prefetch) { return plan({.prefetch = prefetch}, step, ids_, ids_); };
  const int64_t budget = is_last() ? plan_with(2).peak : unlimited;

  const auto graph = Pool(world().device(), {.budget = budget}).capture(step, ids_, ids_);
  const Tensor depths = all_gather(full({}, graph.plan().prefetch), world());
  EXPECT_EQ(min(depths).item<int>(), max(depths).item<int>());
  EXPECT_GE(graph.plan().prefetch, 2);
  EXPECT_LT(graph.plan().prefetch, plan_with(8).prefetch);
  const Tensor ids = batch(0).first;
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(close(graph(ids_, ids_), alone(ids, ids), {.roundings = 4096}));
}

TEST_F(Agreement, ARankThatMustSqueezeItsStepStillKeepsUp) {
  const auto create = [] { return Training(Model(f64, 4)); };
  const Training alone = create();
  seed(1);
  const auto step = sharding_.wrap(sharding_.make(create));
  const Tensor ids = concat(std::vector(12, batch(0).first), 1);
  const Tensor own = sharding_.share(ids);
  const int64_t tight = plan({.prefetch = 0}, step, own, own).peak / 10 * 9;

  const auto graph =
      Pool(world().device(), {.budget = is_last() ? tight : unlimited}).capture(step, own, own);
  EXPECT_EQ(graph.plan().measures.empty(), !is_last());
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(close(graph(own, own), alone(ids, ids), {.roundings = 4096}));
}

TEST_F(Agreement, CollectivesRunBesideALoopOfBands) {
  const auto create = [] {
    return std::vector{randn({24, 2, 3, 3}, f64) / 4, randn({24, 24, 1, 1}, f64) / 5,
                       randn({2, 24, 3, 3}, f64) / 15};
  };
  const auto step_of = [](const std::vector<Tensor>& weights) {
    return [weights](const Tensor& x) {
      const auto loss = [&] {
        Tensor y = x;
        for (const Tensor& w : weights)
          y = sin(nn::group_norm(conv2d(y, w, {}, {.padding = w.shape(2) / 2}), 2));
        return mean(square(y - x));
      };
      return descend(loss, weights);
    };
  };
  const auto alone = step_of(create());
  seed(1);
  const auto step = sharding_.wrap(step_of(sharding_.make(create)));
  const Tensor x = randn({ranks(), 2, 96, 8}, f64);
  const Tensor own = sharding_.share(x);
  PoolOptions options{.conv_workspace = 0};
  options.budget = plan(options, step, own).peak / 3;

  const auto graph = Pool(world().device(), options).capture(step, own);
  EXPECT_GT(std::ranges::count(graph.plan().kernels, "unrolled", &PlannedKernel::implementation), 0)
      << to_string(graph.plan());
  EXPECT_GT(graph.plan().prefetch, 0);
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(close(graph(own), alone(x), {.roundings = 4096}));
}

TEST_F(Agreement, RanksMayGatherWeightsAgainIfAllDo) {
  const auto create = [] {
    std::vector<Tensor> weights;
    for (int i = 0; i < 12; ++i) weights.push_back(randn({48, 48}, f64) / 7);
    return weights;
  };
  const auto step_of = [](const std::vector<Tensor>& weights) {
    return [weights](const Tensor& x) {
      const auto loss = [&] {
        Tensor y = x;
        // With rows turning into columns, tiles are no way out.
        for (const Tensor& w : weights) y = sin(transpose(matmul(y, w)));
        return mean(square(y));
      };
      return descend(loss, weights);
    };
  };
  const auto alone = step_of(create());
  seed(1);
  const auto step = sharding_.wrap(step_of(sharding_.make(create)));
  const Tensor x = randn({ranks(), 48, 48}, f64);
  const Tensor own = sharding_.share(x);
  const Plan roomy = plan({.prefetch = 0}, step, own);
  const int64_t budget = plan({.budget = 0}, step, own).peak;

  const auto graph = Pool(world().device(), {.budget = budget}).capture(step, own);
  EXPECT_GT(graph.plan().sent, roomy.sent);
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(close(graph(own), alone(x), {.roundings = 4096}));
  EXPECT_TRUE(all_throw<RankError>(
      [&] { Pool(world().device(), {.budget = is_last() ? budget : unlimited}).capture(step, own); },
      {last_rank(), "all_gather of shard", "one budget"}));
}

/// The last rank sends itself the signal `fate`.
void lose_a_rank(int fate) {
  const World doomed = World::join({.timeout_seconds = gpu_count() > 0 ? 20.0 : 2.0});
  const Tensor x = ones({1000}, doomed.device());
  const auto graph = Pool(doomed.device()).capture([&](const Tensor& t) { return all_reduce(t, doomed); }, x);
  EXPECT_EQ(max(graph(x)).item<int>(), doomed.size());
  doomed.barrier();
  if (doomed.rank() == doomed.size() - 1) {
    // Its part of the barrier may still be on its way.
    std::this_thread::sleep_for(std::chrono::milliseconds(doomed.device().is_cuda() ? 2000 : 200));
    std::raise(fate);
  }

  EXPECT_TRUE(throws<RankError>([&] { graph(x).to_vector<float>(); }, {"rank 0 of", "lost contact"}));
  EXPECT_TRUE(throws<RankError>([&] { graph(x); }, {"lost contact"}));
  EXPECT_TRUE(throws<RankError>([&] { doomed.barrier(); }, {"lost contact"}));
}

// No test can follow one of these, so the script runs each by itself.
TEST(DISABLED_LostRank, Hangs) { lose_a_rank(SIGSTOP); }
TEST(DISABLED_LostRank, Dies) { lose_a_rank(SIGKILL); }

}  // namespace
}  // namespace snug::test
