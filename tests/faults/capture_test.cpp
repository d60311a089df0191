#include "faults/injection.h"

namespace snug::test {
namespace {

/// A pool with one graph, to which captures that fail must make no difference.
class FailedCapture : public ModeTest {
 protected:
  void SetUp() override {
    ModeTest::SetUp();
    if (IsSkipped()) return;
    step_.emplace();
    pool_.emplace();
    earlier_ = pool_->capture([](const Tensor& x) { return sum(sin(x)); }, Spec{{2}});
  }

  /// After a capture that may have failed: the error is an `Expected`, and the next capture works.
  template <class Expected>
  void recover(const std::exception_ptr& thrown) {
    if (thrown) {
      EXPECT_TRUE(throws<Expected>([&] { std::rethrow_exception(thrown); }));
      EXPECT_EQ(pool_->stats().graphs, 1);
      capture();
    }
    EXPECT_TRUE(step_->replays(graph_));
    graph_ = {};
    EXPECT_TRUE(has_values(earlier_(zeros({2})), {0}));
  }

  void capture() { graph_ = step_->capture(*pool_); }

  /// Returns the number of calls that were failed.
  template <class Expected>
  int64_t survive_each(Fault& fault) {
    // The first sweep fills the caches, and meets the calls that are made only then.
    std::optional<std::pair<int64_t, int64_t>> usual;
    const std::function after = [&](const std::exception_ptr& thrown) {
      recover<Expected>(thrown);
      if (!usual) return;
      forget_dead_tensors();
      EXPECT_EQ(std::pair(fault.held.load(), memory_stats().live), *usual);
    };
    fail_each_in_turn(
        fault, [&] { capture(); }, after);
    forget_dead_tensors();
    usual = {fault.held.load(), memory_stats().live};
    const int64_t calls = fail_each_in_turn(
        fault, [&] { capture(); }, after);
    fmt::print("each of {} calls failed in turn\n", calls);
    return calls;
  }

  std::optional<SmallStep> step_;
  std::optional<Pool> pool_;
  Graph<> earlier_;
  Graph<> graph_;
};
SNUG_RUN_IN(FailedCapture, each_device);

TEST_P(FailedCapture, LeavesNothingWhicheverAllocationOnTheDeviceFails) {
  pool_->release();  // Or a spare output would save an allocation.
  const int64_t live = memory_stats().live;
  int64_t failures = 0;
  // Each error says what its allocation needed, and with that the next one is the first to fail.
  for (int64_t budget = live, tried = -1; budget > tried;) {
    std::exception_ptr thrown;
    set_memory_budget(tried = budget);
    try {
      capture();
    } catch (const OutOfMemory& error) {
      thrown = std::current_exception();
      budget = error.needed();
      EXPECT_GT(budget, tried);
      ++failures;
    }
    set_memory_budget(unlimited);
    recover<OutOfMemory>(thrown);
    pool_->release();
    EXPECT_EQ(memory_stats().live, live);
  }
  EXPECT_GE(failures, 2);
}

TEST_P(FailedCapture, LeavesNothingWhicheverAllocationOnTheHostFails) {
  if (device().is_cuda()) GTEST_SKIP() << "it needs the CPU, as NVIDIA's libraries may not survive bad_alloc";
  EXPECT_GT(survive_each<std::bad_alloc>(heap_fault), 500);
}

TEST_P(FailedCapture, LeavesNothingWhicheverCudaCallFails) {
  if (!device().is_cuda()) GTEST_SKIP() << "it needs a GPU";
  EXPECT_GT(survive_each<CudaError>(cuda_fault), 20);
}

}  // namespace
}  // namespace snug::test
