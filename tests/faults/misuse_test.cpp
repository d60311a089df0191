// Mistakes and impossible sizes give snug's own errors.

#include <snug/snug.h>
#include <unistd.h>

#include "faults/injection.h"

namespace snug::test {
namespace {

template <class Handle>
Handle moved_from(Handle handle) {
  const Handle taker = std::move(handle);
  return handle;  // NOLINT(bugprone-use-after-move)
}

template <class Action>
testing::AssertionResult is_refused(Action action, const std::string& type) {
  return throws<Error>(action, {type, "moved from"});
}

TEST(MovedFrom, APoolThrows) {
  Pool pool = moved_from(Pool());
  EXPECT_TRUE(is_refused([&] { pool.capture([] {}); }, "Pool"));
  EXPECT_TRUE(is_refused(
      [&] {
        capture_buckets(
            pool, {2}, [](const Tensor& x) { return x; }, Spec{{varying}});
      },
      "Pool"));
  EXPECT_TRUE(is_refused([&] { pool.stats(); }, "Pool"));
  EXPECT_TRUE(is_refused([&] { pool.release(); }, "Pool"));
  EXPECT_TRUE(is_refused([&] { pool.restore(); }, "Pool"));
  EXPECT_TRUE(is_refused([&] { pool.device(); }, "Pool"));
}

TEST(MovedFrom, StepsThrow) {
  const auto graph = Pool().capture([] { return ones({2}); });
  EXPECT_TRUE(throws<Error>([&] { moved_from(graph)(); }, {"no captured step"}));
  const EmbeddedStep step = moved_from(EmbeddedStep(graph, {}));
  EXPECT_TRUE(is_refused([&] { step.outputs(); }, "EmbeddedStep"));
  EXPECT_TRUE(is_refused([&] { step.enqueue(nullptr); }, "EmbeddedStep"));
  EXPECT_TRUE(is_refused([&] { step.add_to(nullptr, {}); }, "EmbeddedStep"));
}

TEST(MovedFrom, WorldsAndShardingsThrow) {
  const World world = moved_from(World::alone());
  EXPECT_TRUE(is_refused([&] { world.rank(); }, "World"));
  EXPECT_TRUE(is_refused([&] { world.barrier(); }, "World"));
  EXPECT_TRUE(is_refused([&] { all_reduce(ones({2}), world); }, "World"));
  const Sharding sharding = moved_from(Sharding(World::alone()));
  EXPECT_TRUE(is_refused([&] { sharding.share(ones({2})); }, "Sharding"));
  EXPECT_TRUE(is_refused([&] { sharding.gather(ones({2})); }, "Sharding"));
}

TEST(HugeSizes, AChunkForEachOfTooManyElementsThrows) {
  constexpr int64_t count = int64_t{1} << 40;
  EXPECT_TRUE(throws<OutOfMemory>([] { chunk(broadcast_to(ones({1}), {count}), count); },
                                  {"chunk", "misuse_test.cpp"}));
  EXPECT_TRUE(throws<OutOfMemory>([] { chunk(ones({0}), INT64_MAX); }, {"chunk"}));
}

TEST(HugeSizes, ATransformPastTheHostsMemoryThrows) {
  const Tensor x = ones({4});
  // The results of the first two fit, untouched, and the reference's scratch does not.
  const int64_t host_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const int64_t size : {host_bytes / 32, host_bytes / 16, int64_t{1} << 50, INT64_MAX}) {
    EXPECT_TRUE(throws<Error>([&] { fft(x, size); })) << size;
    EXPECT_TRUE(throws<Error>([&] { irfft(x, size); })) << size;
    EXPECT_TRUE(throws<Error>([&] { Pool().capture([&] { return rfft(x, size); })(); })) << size;
  }
}

/// Its reference finds the heap empty.
class Greedy final : public Op {
 public:
  std::string name() const override { return "greedy"; }
  void reference(const Operands& host) const override {
    heap_fault.countdown = 1;
    const std::vector<char> scratch(host.outputs[0].size());
    std::ranges::copy(scratch, static_cast<char*>(host.outputs[0].data()));
  }
  std::unique_ptr<Launch> prepare(const Operands& /*operands*/, const Target& /*target*/) const override {
    throw Error("it is only for the CPU");
  }
};

TEST(HugeSizes, AnyReferenceWithoutScratchThrows) {
  const auto step = [] {
    Tensor result = empty({1}, i8);
    run(std::make_shared<Greedy>(), {}, {result});
    return result;
  };
  EXPECT_TRUE(throws<OutOfMemory>(step, {"greedy", "scratch"}));
  EXPECT_TRUE(throws<OutOfMemory>(Pool().capture(step), {"greedy", "scratch"}));
}

}  // namespace
}  // namespace snug::test
