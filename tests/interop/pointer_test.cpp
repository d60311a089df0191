// The caller's memory, and steps that are bound to fixed memory.

#include <snug/snug.h>

#include <numeric>

#include "support/fixtures.h"

namespace snug::test {
namespace {

TEST(Pointers, ShareTheCallersMemoryUntilTheLastUserGoes) {
  std::vector<float> memory = {1, 2, 3, 4, 5, 6};
  int releases = 0;
  const int64_t live = memory_stats().live;
  Tensor t = from_pointer(&memory[2], {{3, 2}}, Device::cpu(), {Strides{-1, 3}, [&] { ++releases; }});
  EXPECT_EQ(memory_stats().live, live);
  EXPECT_TRUE(has_values(t, {3, 6, 2, 5, 1, 4}));

  auto graph = Pool().capture([&] { select(t, 1, 0) *= 10; });
  t = {};
  graph();
  EXPECT_EQ(memory, (std::vector<float>{10, 20, 30, 4, 5, 6}));
  EXPECT_EQ(releases, 0);
  graph = {};
  EXPECT_EQ(releases, 1);
}

TEST(Pointers, ThatOverlapAreReadBeforeTheyAreWritten) {
  std::vector<double> memory(5000);
  std::iota(memory.begin(), memory.end(), 0);
  const Spec spec{{4999}, f64};
  const Tensor front = from_pointer(memory.data(), spec, Device::cpu()),
               back = from_pointer(&memory[1], spec, Device::cpu());
  EXPECT_TRUE(may_overlap(front, back) && may_overlap(back, front));
  EXPECT_FALSE(may_overlap(slice(front, 0, 0, {}, 2), slice(back, 0, 0, {}, 2)));
  back += front;
  for (int i = 1; i < 5000; ++i) ASSERT_EQ(memory[i], 2 * i - 1);
}

TEST(Pointers, ThatAreWrongAreRefusedAndNotReleased) {
  alignas(8) std::array<char, 16> memory{};
  const auto wrap = [](void* data, const Shape& shape, std::optional<Strides> strides = {}) {
    from_pointer(data, {shape}, Device::cpu(), {std::move(strides), [] { ADD_FAILURE(); }});
  };
  EXPECT_TRUE(throws<Error>([&] { wrap(nullptr, {1}); }, {"0x0"}));
  EXPECT_TRUE(throws<Error>([&] { wrap(&memory[2], {1}); }, {"element of f32"}));
  EXPECT_TRUE(throws<ShapeError>([&] { wrap(memory.data(), {2, 2}, Strides{1}); }, {"strides"}));
  EXPECT_TRUE(throws<ShapeError>([&] { wrap(memory.data(), {5}, Strides{INT64_MAX / 2}); }, {"overflow"}));
  EXPECT_TRUE(throws<ShapeError>([&] { wrap(memory.data(), {-1}); }));
  EXPECT_TRUE(throws<Error>([] { Stream::wrap(nullptr, Device::cpu()); }, {"no CUDA streams"}));
  EXPECT_EQ(from_pointer(nullptr, {{0, 3}}, Device::cpu()).size(), 0);
}

SNUG_SUITE(Embedded, each_device);

TEST_P(Embedded, AStepRunsOnlyWhenItIsQueuedAndKeepsItsMemory) {
  const Tensor total = zeros({4}), x = arange(4, f32);
  Pool pool;
  const auto graph = pool.capture(
      [&](const Tensor& a) {
        return take(total += a, tensor_of({3, 1}, i64));
      },
      x);
  {
    const EmbeddedStep step(graph, {x});
    EXPECT_TRUE(has_values(total, {0, 0, 0, 0}));
    for (int i = 0; i < 2; ++i) step.enqueue(Stream::current(device()).native());
    EXPECT_TRUE(has_values(graph(x), {9, 3}));
    EXPECT_TRUE(has_values(step.outputs()[0], {6, 2}));
    EXPECT_TRUE(throws<Error>([&] { pool.release(); }, {"EmbeddedStep"}));
    EXPECT_TRUE(throws<CaptureError>([&] { EmbeddedStep(graph, {flip(x, 0)}); }, {"input 0", "copied"}));
  }
  EXPECT_NO_THROW(pool.release());
}

}  // namespace
}  // namespace snug::test
