// Giving memory back, and what an error says when there is none.

#include <snug/snug.h>

#include "support/fixtures.h"

namespace snug::test {
namespace {

class Memory : public ModeTest {
 protected:
  void TearDown() override {
    if (!IsSkipped()) set_memory_budget(unlimited);
    ModeTest::TearDown();
  }

  /// With a temporary of 4 MiB and an output of 1 MiB.
  static Tensor step(const Tensor& x) { return take(arange(1 << 20, f32) + x, arange(1 << 18) * 4); }
  static float last_of(const Tensor& y) { return select(y, 0, -1).item<float>(); }
};
SNUG_RUN_IN(Memory, each_device);

TEST_P(Memory, APoolGivesItBackAndTakesItAgain) {
  const Tensor one = full({}, 1.0);
  const int64_t before = memory_stats().live;
  Pool pool;
  const auto graph = pool.capture(step, one);
  const Tensor held = graph(one);
  graph(one);
  const int64_t reserved = pool.stats().reserved;
  ASSERT_GE(reserved, 4_MiB);

  pool.release();
  EXPECT_EQ(pool.stats().reserved, 0);
  EXPECT_EQ(memory_stats().live, before + held.nbytes());
  EXPECT_EQ(last_of(held), (1 << 20) - 3);
  pool.release();

  pool.restore();
  EXPECT_EQ(pool.stats().reserved, reserved);
  const int64_t allocations = memory_stats().allocations;
  const Tensor again = graph(one);
  EXPECT_EQ(memory_stats().allocations, allocations);
  EXPECT_TRUE(equal(again, held));

  pool.release();
  EXPECT_EQ(last_of(graph(one + 1)), (1 << 20) - 2);
}

TEST_P(Memory, AReleasedPoolStaysSoWhenAGraphGoes) {
  Pool pool;
  auto first = pool.capture(step, Spec{});
  const auto second = pool.capture(step, Spec{});
  pool.release();
  first = {};
  EXPECT_EQ(pool.stats().reserved, 0);
}

TEST_P(Memory, APoolThatCannotHaveItBackSaysWhoHasIt) {
  const Tensor one = full({}, 1.0);
  Pool pool;
  const auto graph = pool.capture(step, one);
  set_memory_budget(memory_stats().live + 1_MiB);
  pool.release();
  Tensor intruder = empty({1 << 20}).set_name("intruder");
  EXPECT_TRUE(throws<OutOfMemory>([&] { pool.restore(); }, {"arena", "intruder"}));
  EXPECT_TRUE(throws<OutOfMemory>([&] { graph(one); }, {"arena", "intruder"}));
  intruder = {};
  EXPECT_EQ(last_of(graph(one)), (1 << 20) - 3);
}

TEST_P(Memory, AnEagerRefusalListsTheLargestLiveTensors) {
  const auto graph = Pool().capture(step, Spec{});
  empty({8 << 20}).set_name("dropped");
  const Tensor view = select(empty({3, 512, 1024}, bf16).set_name("keys\n\x1b[2J"), 0, 1);
  const std::string line = fmt::format("keys  [2J (memory_test.cpp:{})", __LINE__ - 1);
  std::vector<Tensor> small;
  for (int i = 0; i < 200; ++i) small.push_back(empty({1000}));
  const int64_t live = memory_stats().live;
  set_memory_budget(live + 1_MiB);
  try {
    zeros({1 << 20});
    ADD_FAILURE() << "it fitted";
  } catch (const OutOfMemory& error) {
    const std::string text = error.what();
    EXPECT_EQ(error.needed(), live + 4_MiB);
    EXPECT_EQ(error.limit(), live + 1_MiB);
    EXPECT_TRUE(internal::mentions(text, {"4.00 MiB for a tensor", "3.00 MiB  bf16 (3, 512, 1024)", line,
                                          " more", "5.00 MiB  in workspaces, and in pools'"}));
    EXPECT_LT(text.find("bf16 (3,"), text.find("f32 (1000,)"));
    EXPECT_EQ(text.find("dropped"), std::string::npos);
    EXPECT_EQ(text.find("other processes") != std::string::npos, device().is_cuda());
  }
}

}  // namespace
}  // namespace snug::test
