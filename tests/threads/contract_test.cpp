// One test for each promise of docs/threads.md. They mean most under ThreadSanitizer.

#include <snug/snug.h>

#include <future>
#include <latch>
#include <set>

#include "support/files.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

constexpr int threads = 4;
constexpr int rounds = 20;

/// Starts `work` on all threads at once. Every other one has a stream of its own.
void on_threads(const std::function<void(int thread)>& work) {
  std::latch start(threads);
  std::vector<std::future<void>> running;
  for (int thread = 0; thread < threads; ++thread) {
    running.push_back(std::async(std::launch::async, [&, thread] {
      start.arrive_and_wait();
      const StreamScope scope(thread % 2 == 0 ? Stream::default_for(default_device())
                                              : Stream(default_device()));
      work(thread);
      synchronize();
    }));
  }
  for (std::future<void>& thread : running) thread.get();
}

SNUG_SUITE(Threads, each_device);

TEST_P(Threads, ReadOneTensorAndWriteTheirOwnParts) {
  const Tensor shared = sample({16, 16}).to(device());
  const auto compute = [&] { return softmax(matmul(shared, shared)) + irfft(rfft(shared), 16); };
  const Tensor results = zeros({threads, 16, 16});
  on_threads([&](int thread) {
    for (int i = 0; i < rounds; ++i) select(results, 0, thread).assign(compute());
  });
  EXPECT_TRUE(equal(results, broadcast_to(compute(), results.shape())));
}

TEST_P(Threads, HaveTheirOwnTapesAndTraces) {
  const Tensor w = full({8}, 3.0);
  on_threads([&](int thread) {
    const auto step = [&](const Tensor& x) {
      return value_and_grad([&] { return sum(w * w * x); }, {w}).grads[0];
    };
    const Tensor x = full({8}, thread, f32);
    for (int i = 0; i < rounds / 4; ++i) {
      EXPECT_TRUE(equal(step(x), x * 6));
      EXPECT_TRUE(equal(Pool().capture(step, x)(x), x * 6));
    }
  });
}

TEST_P(Threads, CaptureReplayAndDropGraphsOfOnePool) {
  Pool pool;
  const Tensor replays = zeros({}, i64);
  const auto counting = pool.capture([&] { replays += 1; });
  on_threads([&](int thread) {
    const Tensor x = ones({64 * (thread + 1), 8});
    for (int i = 0; i < rounds / 4; ++i) {
      const auto own = pool.capture([](const Tensor& in) { return max(matmul(in, transpose(in))); }, x);
      counting();
      if (thread == 0) pool.release();
      EXPECT_EQ(own(x).item<int>(), 8);
      EXPECT_GE(pool.stats().graphs, 2);
    }
  });
  EXPECT_EQ(replays.item<int>(), threads * rounds / 4);
  EXPECT_EQ(pool.stats().graphs, 1);
}

TEST_P(Threads, NeverDrawTheSameNumbers) {
  const Tensor drawn = empty({threads, rounds}, f64);
  on_threads([&](int thread) {
    for (int i = 0; i < rounds; ++i) select(select(drawn, 0, thread), 0, i).assign(rand({}, f64));
  });
  const std::vector<double> numbers = drawn.to_vector<double>();
  EXPECT_EQ(std::set(numbers.begin(), numbers.end()).size(), numbers.size());
}

TEST_P(Threads, FreeWhatAnotherMade) {
  const int64_t before = memory_stats().live;
  std::vector<Tensor> copies(threads, ones({1000}));
  on_threads([&](int thread) { EXPECT_EQ(sum(std::exchange(copies[thread], {})).item<int>(), 1000); });
  EXPECT_EQ(memory_stats().live, before);
}

TEST_P(Threads, SaveAndLoadOnePath) {
  const TemporaryFolder folder;
  const std::string path = folder / "numbers.npy";
  on_threads([&](int thread) {
    for (int i = 0; i < 3; ++i) {
      save_npy(path, full({5000}, thread));
      const Tensor loaded = load_npy(path);
      EXPECT_EQ(min(loaded).item<int>(), max(loaded).item<int>());
    }
  });
}

}  // namespace
}  // namespace snug::test
