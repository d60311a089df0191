// Budgets, and the memory that graphs share.

#include <snug/snug.h>

#include <algorithm>
#include <array>
#include <future>

#include "support/fixtures.h"

namespace snug::test {
namespace {

SNUG_SUITE(Pools, each_device);

/// Its temporary of `mebibytes` is read by a gather, so that it cannot be fused away.
auto with_temporary(int64_t mebibytes) {
  return [count = mebibytes << 18](const Tensor& x) {
    return take(arange(count, f32) + x, tensor_of({0, -1}, i64));
  };
}

std::vector<double> ends_of_temporary(int64_t mebibytes) { return {1, static_cast<double>(mebibytes << 18)}; }

TEST_P(Pools, HoldTheLargestGraphInEveryOrder) {
  const Tensor one = full({}, 1.0);
  std::array order = {2, 4, 6};
  do {
    Pool pool;
    std::map<int, Graph<>> graphs;
    for (const int size : order) graphs[size] = pool.capture(with_temporary(size), one);
    EXPECT_EQ(graphs[6].plan().arena, 6_MiB);
    EXPECT_EQ(pool.stats().reserved, 6_MiB);
    for (const int size : {6, 2, 4, 2, 6})
      EXPECT_TRUE(has_values(graphs[size](one), ends_of_temporary(size)));
  } while (std::next_permutation(order.begin(), order.end()));
}

TEST_P(Pools, ShrinkWhenAGraphGoes) {
  const Tensor one = full({}, 1.0);
  const int64_t before = memory_stats().live;
  {
    Pool pool;
    auto large = pool.capture(with_temporary(8), one);
    const auto small = pool.capture(with_temporary(2), one);
    large = {};
    EXPECT_EQ(pool.stats().reserved, 2_MiB);
    EXPECT_EQ(pool.stats().graphs, 1);
    EXPECT_TRUE(has_values(small(one), ends_of_temporary(2)));
  }
  EXPECT_EQ(memory_stats().live, before);
}

TEST_P(Pools, RefuseAStepThatCannotFitAndStayAsTheyWere) {
  const Tensor one = full({}, 1.0);
  Pool pool(device(), {.budget = 5_MiB});
  const auto small = pool.capture(with_temporary(2), one);
  const PoolStats before = pool.stats();
  const int64_t live = memory_stats().live;

  EXPECT_TRUE(throws<OutOfMemory>([&] { pool.capture(with_temporary(6), one); },
                                  {"5.00 MiB", "6.00 MiB", "pool_test.cpp"}));
  EXPECT_EQ(pool.stats().total, before.total);
  EXPECT_EQ(pool.stats().reserved, before.reserved);
  EXPECT_EQ(memory_stats().live, live);
  EXPECT_TRUE(has_values(small(one), ends_of_temporary(2)));
}

TEST_P(Pools, RefuseAStepLargerThanTheDevice) {
  Pool pool;
  EXPECT_TRUE(throws<OutOfMemory>([&] { pool.capture(with_temporary(1 << 22), Spec{}); }, {"4.00 TiB"}));
  EXPECT_EQ(pool.stats().reserved, 0);
}

TEST_P(Pools, FitInExactlyThePlannedPeak) {
  const Tensor w = randn({256, 256});
  const auto step = [&](const Tensor& x) { return softmax(matmul(tanh(matmul(x, w)), w)); };
  const PoolOptions lean{.gemm_workspace = 0};
  const Spec spec{{64, 256}};
  const Plan planned = plan(lean, step, spec);
  EXPECT_EQ(planned.state, w.nbytes());
  EXPECT_EQ(planned.peak, planned.state + planned.inputs + planned.outputs + planned.arena);

  // Its workspaces have to shrink to nothing.
  Pool pool(device(), {.budget = planned.peak});
  const auto graph = pool.capture(step, spec);
  EXPECT_EQ(pool.stats().total, planned.peak);
  EXPECT_TRUE(verify(graph, randn(spec.shape)).ok());
  EXPECT_TRUE(throws<OutOfMemory>(
      [&] { Pool(device(), {.budget = planned.peak - 1, .fit = false}).capture(step, spec); }));
}

TEST_P(Pools, CountSharedStateOnce) {
  const Tensor w = zeros({1024});
  Pool pool;
  const auto first = pool.capture([&] { return w + 1; });
  const auto second = pool.capture([&] { return w * 2; });
  EXPECT_EQ(pool.stats().state, 4096);
}

TEST_P(Pools, CountHeldOutputs) {
  Pool pool(device(), {.budget = 2_MiB});
  const auto graph = pool.capture([] { return ones({1 << 18}); });
  std::vector<Tensor> held = {graph(), graph()};
  EXPECT_TRUE(throws<OutOfMemory>([&] { graph(); }, {"held"}));
  held.pop_back();
  EXPECT_EQ(sum(graph()).item<float>(), 1 << 18);
}

TEST_P(Pools, KeepOtherGraphsRightWhenOneWithAGemmGoesOrALargerOneComes) {
  const Tensor w = randn({512, 64});
  const auto step = [&](const Tensor& x) { return sum(square(matmul(x, w)), -1); };
  const Tensor x = randn({8, 512});
  Pool pool;
  auto first = pool.capture(step, x);
  const auto second = pool.capture(step, x);
  const Tensor expected = first(x);
  first = {};
  EXPECT_TRUE(equal(second(x), expected));

  const Tensor many = randn({16384, 512});
  const auto larger = pool.capture(step, many);
  larger(many);
  EXPECT_TRUE(equal(second(x), expected));
}

TEST_P(Pools, LeaveLaterTensorsAlone) {
  const Tensor one = full({}, 1.0);
  const auto graph = Pool().capture(with_temporary(4), one);
  const Tensor later = full({1 << 20}, 7.0);
  graph(one);
  EXPECT_TRUE(all(later == 7).item<bool>());
}

TEST_P(Pools, LetAnotherThreadWorkDuringACapture) {
  std::atomic<bool> is_done = false;
  auto other = std::async(std::launch::async, [&] {
    bool all_right = true;
    for (int64_t n = 1; !is_done || n < 20; ++n)
      all_right &= sum(ones({n % 50 * 4 + 4})).item<int64_t>() == n % 50 * 4 + 4;
    return all_right;
  });
  const Tensor one = full({}, 1.0);
  Pool pool;
  for (int i = 0; i < 20; ++i)
    EXPECT_TRUE(has_values(pool.capture(with_temporary(1), one)(one), ends_of_temporary(1)));
  is_done = true;
  EXPECT_TRUE(other.get());
}

TEST_P(Pools, OrderReplaysFromSeveralThreadsAndStreams) {
  Pool pool;
  const auto graph = pool.capture(with_temporary(1), Spec{});
  const auto work = [&](double value) {
    const StreamScope scope{Stream(device())};
    bool all_right = true;
    for (int i = 0; i < 20; ++i) all_right &= graph(full({}, value)).to_vector<double>()[0] == value;
    return all_right;
  };
  auto other = std::async(std::launch::async, work, 3);
  EXPECT_TRUE(work(5));
  EXPECT_TRUE(other.get());
}

TEST(Plans, NeedNoMemory) {
  const Tensor w = empty({1 << 20, 1 << 20}, bf16, Device::meta()).set_name("weights");
  const Plan planned = plan([&](const Tensor& x) { return relu(matmul(x, w)); }, Spec{{8, 1 << 20}, bf16});
  EXPECT_EQ(planned.state, 2048_GiB);
  EXPECT_EQ(planned.outputs, 16_MiB);
  EXPECT_TRUE(internal::mentions(fmt::format("{}", planned), {"2.00 TiB", "weights", "pool_test.cpp"}));
  EXPECT_TRUE(throws<Error>([] { Pool(Device::cpu(), {.budget = -1}); }, {"negative"}));
}

}  // namespace
}  // namespace snug::test
