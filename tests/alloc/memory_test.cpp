#include <snug/snug.h>

#include <atomic>
#include <thread>

#include "core/storage.h"
#include "memory/arena.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

Tensor bytes(int64_t count) { return empty({count}, u8); }

/// Counts from what was live when the test began, such as a generator's state.
class Memory : public ModeTest {
 protected:
  void SetUp() override {
    ModeTest::SetUp();
    release_cached_memory();
    reset_peak_memory();
    before_ = memory_stats().live;
  }

  int64_t live() const { return memory_stats().live - before_; }
  int64_t peak() const { return memory_stats().peak - before_; }
  int64_t reserved() const { return memory_stats().reserved - before_; }
  void allow(int64_t count) const { set_memory_budget(before_ + count); }

 private:
  int64_t before_ = 0;
};
SNUG_RUN_IN(Memory, each_device);

TEST_P(Memory, CountsStorageUntilItsLastViewIsGone) {
  const int64_t allocations = memory_stats().allocations;
  Tensor t = bytes(1000);
  Tensor view = slice(t, 0, 5, 6);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(t.data()) % 256, 0U);
  t = bytes(0);
  EXPECT_EQ(live(), 1024);
  view = {};
  EXPECT_EQ(live(), 0);
  EXPECT_EQ(peak(), 1024);
  EXPECT_EQ(memory_stats().allocations, allocations + 1);
  reset_peak_memory();
  EXPECT_EQ(peak(), 0);
}

TEST_P(Memory, TheBudgetBindsToTheByte) {
  allow(1_MiB);
  Tensor all = bytes(1_MiB);
  try {
    bytes(1);
    ADD_FAILURE() << "it allocated past the budget";
  } catch (const OutOfMemory& error) {
    EXPECT_EQ(error.needed() - error.limit(), 256);
    EXPECT_EQ(error.limit(), memory_stats().budget);
    EXPECT_TRUE(internal::mentions(error.what(), {"budget", "memory_test.cpp"}));
  }
  EXPECT_EQ(peak(), 1_MiB);
  EXPECT_THROW(allow(1_MiB - 1), OutOfMemory);
  EXPECT_THROW(set_memory_budget(-1), Error);
  all = {};
  EXPECT_NO_THROW(bytes(1_MiB));
}

TEST_P(Memory, MoreThanTheDeviceHasLeavesNoTrace) {
  EXPECT_TRUE(throws<OutOfMemory>([] { bytes(1'000'000_GiB); }, {device().str()}));
  EXPECT_THROW(empty({int64_t{1} << 61}, f64), ShapeError);
  EXPECT_EQ(peak(), 0);
  EXPECT_TRUE(has_values(ones({2}) + 1, {2, 2}));
}

TEST_P(Memory, FragmentationIsOvercomeOrStated) {
  allow(512_MiB);
  std::vector<Tensor> small(2048);
  for (Tensor& t : small) t = bytes(256_KiB);
  for (size_t i = 0; i < small.size(); i += 2) small[i] = {};
  try {
    const Tensor half = bytes(256_MiB);
    // The driver's pool grows in steps of 32 MiB.
    EXPECT_LE(reserved(), 512_MiB + 32_MiB);
  } catch (const OutOfMemory& error) {
    EXPECT_TRUE(internal::mentions(error.what(), {"MiB lost to fragmentation"}));
    EXPECT_EQ(live(), 256_MiB);
  }
}

TEST_P(Memory, AGrowingBatchReservesLittleMoreThanIsLive) {
  int64_t most_reserved = 0;
  for (int64_t batch = 1; batch <= 1000; ++batch) {
    const std::array activations = {bytes(batch * 128_KiB), bytes(batch * 64_KiB), bytes(batch * 64_KiB)};
    most_reserved = std::max(most_reserved, reserved());
  }
  EXPECT_EQ(peak(), 1000 * 256_KiB);
  EXPECT_LE(most_reserved, peak() + 3 * 32_MiB);
  release_cached_memory();
  EXPECT_LE(reserved(), 32_MiB);
}

TEST_P(Memory, ThreadsCannotPassTheBudgetTogether) {
  allow(100 * 1_KiB);
  std::array<std::vector<Tensor>, 4> held;
  std::atomic<int> refusals = 0;
  {
    std::vector<std::jthread> threads;
    for (std::vector<Tensor>& own : held) {
      threads.emplace_back([&] {
        for (int i = 0; i < 100; ++i)
          refusals += throws<OutOfMemory>([&] { own.push_back(bytes(1_KiB)); }) ? 1 : 0;
      });
    }
  }
  EXPECT_EQ(refusals, 300);
  EXPECT_EQ(peak(), 100 * 1_KiB);
}

TEST_P(Memory, AnArenaGrowsAndShrinksInPlace) {
  detail::Arena arena(device());
  EXPECT_EQ(live(), 0);
  std::byte* const base = arena.base();
  const auto word_at = [&](int64_t offset) {
    return Tensor(Storage::borrow(device(), base + offset, 4), i32, {});
  };

  arena.grow(1);
  const int64_t page = arena.size();
  word_at(0).assign(7);
  arena.grow(3 * page);
  word_at(3 * page - 4).assign(8);
  EXPECT_EQ(arena.base(), base);
  EXPECT_EQ(live(), 3 * page);
  EXPECT_EQ(word_at(3 * page - 4).item<int>(), 8);

  allow(4 * page);
  EXPECT_THROW(arena.grow(5 * page), OutOfMemory);
  EXPECT_EQ(arena.size(), 3 * page);
  arena.shrink(page);
  EXPECT_EQ(arena.size(), page);
  EXPECT_EQ(live(), 1);
  EXPECT_GE(memory_stats().reserved, page);
  EXPECT_EQ(word_at(0).item<int>(), 7);
}

}  // namespace
}  // namespace snug::test
