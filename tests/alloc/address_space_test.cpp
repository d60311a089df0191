// Pools in a process that cannot reserve as many addresses as it would like.

#include <snug/snug.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "memory/arena.h"
#include "support/fixtures.h"
#include "support/fresh_process.h"

namespace snug::test {
namespace {

/// Its temporary is read by a gather, so that it cannot be fused away. Given 1, it returns `count`.
auto with_temporary(int64_t count) {
  return [count](const Tensor& x) { return sum(take(arange(count, f32) + x, full({1}, -1, i64))); };
}

/// Until the result is dropped, no arena gets a range.
std::vector<std::shared_ptr<std::byte>> take_all_addresses() {
  std::vector<std::shared_ptr<std::byte>> ranges;
  for (int64_t bytes = 1024_GiB; bytes >= 2_MiB; bytes /= 2) {
    while (auto range = detail::reserve_addresses(Device::cpu(), bytes)) ranges.push_back(std::move(range));
  }
  return ranges;
}

SNUG_SUITE(AddressSpace, each_device);

TEST_P(AddressSpace, HoldsAnyNumberOfPools) {
  const Tensor one = full({}, 1.0);
  // Their ranges would not fit in 47 bits, if each were as large as a card of 141 GiB or a host of 16 GiB.
  std::vector<Pool> pools(device().is_cuda() ? 1000 : 10'000);
  for (Pool pool : {pools.front(), pools.back()})
    EXPECT_TRUE(has_values(pool.capture(with_temporary(1000), one)(one), {1000}));
}

TEST_P(AddressSpace, GraphsFollowAnArenaThatMoves) {
  const Tensor one = full({}, 1.0);
  const auto taken = take_all_addresses();
  const int64_t live = memory_stats().live;
  {
    Pool pool;
    const auto small = pool.capture(with_temporary(1000), one);
    EXPECT_TRUE(has_values(small(one), {1000}));
    auto large = pool.capture(with_temporary(1 << 20), one);
    EXPECT_EQ(pool.stats().reserved, 4_MiB);
    // They may get the addresses that the arena had.
    const std::array bystanders = {full({1000}, 7.0), full({1 << 18}, 7.0)};
    EXPECT_TRUE(has_values(small(one), {1000}));
    EXPECT_TRUE(has_values(large(one), {1 << 20}));
    large = {};
    EXPECT_EQ(pool.stats().reserved, small.plan().arena);
    pool.release();
    EXPECT_TRUE(has_values(small(one), {1000}));
    for (const Tensor& t : bystanders) EXPECT_TRUE(all(t == 7).item<bool>());

    const EmbeddedStep embedded(small, {one});
    EXPECT_TRUE(throws<OutOfMemory>([&] { pool.capture(with_temporary(1 << 20), one); }, {"EmbeddedStep"}));
    EXPECT_TRUE(has_values(small(one), {1000}));
  }
  EXPECT_EQ(memory_stats().live, live);
}

TEST(AddressLimit, LeavesPoolsWorking) {
  in_fresh_process([] {
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const auto most = static_cast<rlim_t>(pages * sysconf(_SC_PAGESIZE) + 1_GiB);
    const rlimit limit{most, most};
    ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
    const Tensor one = full({}, 1.0);
    for (const int64_t budget : {1_MiB, unlimited})
      EXPECT_TRUE(has_values(Pool(Device::cpu(), {.budget = budget}).capture(with_temporary(1000), one)(one),
                             {1000}));
  });
}

}  // namespace
}  // namespace snug::test
