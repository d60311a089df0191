// What eager calls ask of the driver, on the imitation of machine.h.

#include <snug/snug.h>

#include "machines/cuda/machine.h"
#include "support/environment.h"
#include "support/fixtures.h"
#include "support/fresh_process.h"

namespace snug::test {
namespace {

void on_imitation(const std::function<void()>& checks) {
  const VariableScope real_architecture("SNUG_GPU_ARCH", "");
  in_fresh_process([&] {
    set_default_device(Device::cuda(0));
    checks();
  });
}

void expect_no_more_compiling(const std::function<void(int64_t)>& work, const Shape& first,
                              const Shape& later) {
  on_imitation([&] {
    for (const int64_t length : first) work(length);
    const size_t compiled = machine.modules.size();
    EXPECT_GT(compiled, 0U);
    for (const int64_t length : later) {
      const size_t launched = machine.launches.size();
      work(length);
      EXPECT_GT(machine.launches.size(), launched);
      EXPECT_EQ(machine.modules.size(), compiled) << "at a length of " << length;
    }
  });
}

const Shape usual_lengths = {2, 3, 7, 16, 31, 33, 64, 101, 128, 255, 512, 770, 1000, 1024, 1537, 2048};

TEST(EagerSizes, ElementwiseOpsCompileOnce) {
  const auto work = [](int64_t n) {
    const Tensor x = empty({n, n}, bf16);
    exp(x);
    x + empty({n}, bf16);
    slice(empty({3, n, n + 1}), 2, 1, {}) * empty({n, 1});
    arange(n);
    take(x, empty({n}, i32), 0);
    nn::roll(x, 1, 1);
  };
  expect_no_more_compiling(work, {100}, {3, 7, 16, 101, 128, 255, 770, 1024});
}

TEST(EagerSizes, TransposesCompileTwice) {
  const auto work = [](int64_t n) {
    contiguous(transpose(empty({n, 48})));
    contiguous(transpose(empty({n, n})));
  };
  expect_no_more_compiling(work, {10, 100}, usual_lengths);
}

TEST(EagerSizes, ReductionsAndNormsOfRowsCompileOnce) {
  const auto work = [](int64_t n) {
    const Tensor x = empty({n, n});
    softmax(x);
    sum(x, 1);
    argmax(x, 1);
    layer_norm(x, empty({n}), empty({n}));
  };
  expect_no_more_compiling(work, {100}, usual_lengths);
}

TEST(EagerSizes, ReductionsThatMayBeSplitCompileTwice) {
  const auto work = [](int64_t n) {
    const Tensor x = empty({n, n});
    sum(x, 0);
    var(x);
  };
  expect_no_more_compiling(work, {10, 2000}, usual_lengths);
}

TEST(EagerSizes, LargeTensorsCompileAFewTimes) {
  const auto work = [](int64_t n) {
    const Tensor x = empty({n, n});
    softmax(x + empty({n}));
    contiguous(transpose(x));
  };
  expect_no_more_compiling(work, {2502, 2503, 2504, 3503, 3504}, {2049, 2222, 3000, 4096, 5001, 8192});
}

// Their tiles, and the bits of their keys, change with each doubling of a size.
TEST(EagerSizes, SortsScansAndScattersCompileAFewTimes) {
  const auto work = [](int64_t n) {
    const Tensor x = empty({3, n}), indices = empty({n}, i64);
    sort(x);
    argsort(empty({n * 40}));
    top_k(x, 5);
    top_k(empty({n * 40}), 1000);
    cumsum(x);
    cumsum(empty({n * 40, 5}), 0);
    for (const DType dtype : {f32, bf16}) {
      index_put(empty({n, 8}, dtype), indices, empty({n, 8}, dtype));
      scatter_add(empty({n, 8}, dtype), indices, empty({n, 8}, dtype));
    }
    scatter_add(empty({2}), indices, empty({n}));
    scatter_add(empty({n * 101}, bf16), empty({n * 101}, i64), empty({n * 101}, bf16));
  };
  expect_no_more_compiling(work, {3001}, {2803, 2917, 3055});
}

TEST(EagerMemory, ReusesSmallBlocksUntilTheyAreReleased) {
  on_imitation([] {
    const void* const freed = empty({64}).data();
    const Tensor other_size = empty({1024});
    EXPECT_EQ(memory_stats().reserved, 256 + 4096);
    EXPECT_EQ(empty({60}).data(), freed);
    release_cached_memory();
    EXPECT_EQ(memory_stats().reserved, 4096);
    EXPECT_EQ(machine.free_bytes, Machine::card_bytes - 4096);
  });
}

TEST(EagerMemory, GivesSmallBlocksUpWhenTheCardIsFull) {
  on_imitation([] {
    machine.free_bytes = 2_MiB;
    empty({1_MiB}, u8);
    EXPECT_NO_THROW(empty({2_MiB}, u8));
  });
}

TEST(EagerMemory, GivesSmallBlocksUpBeforeALargeOneIsPlaced) {
  on_imitation([] {
    empty({1_MiB}, u8);
    const Tensor large = empty({4_MiB}, u8);
    EXPECT_EQ(memory_stats().reserved, 4_MiB);
  });
}

TEST(EagerMemory, KeepsABlockFromOtherStreams) {
  on_imitation([] {
    const void* const freed = empty({64}).data();
    const StreamScope scope{Stream(default_device())};
    EXPECT_NE(empty({64}).data(), freed);
  });
}

}  // namespace
}  // namespace snug::test
