// Threads that use cuBLASLt, cuFFT and cuDNN at once, eagerly and through graphs, on streams that come and
// go.

#include <snug/snug.h>

#include <chrono>
#include <future>
#include <latch>
#include <random>

#include "attention/problem.h"
#include "fft/transform.h"
#include "support/fixtures.h"
#include "support/thorough.h"

namespace snug::test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Tensors = std::vector<Tensor>;

constexpr int threads = 8;

/// Sums of their products are exact, in any order.
Tensor small_integers(const Shape& shape, DType dtype) { return sample(shape, i32, {-2, 3}).to(dtype); }

struct Job {
  std::string name;
  detail::FlatStep step;
  std::function<Tensors()> make_inputs;
  Tolerance tolerance;

  /// For each thread, so that one cannot pass with another's result.
  std::vector<Tensors> inputs, expected;
  AnyGraph shared = Graph<>();
};

Tolerance within(double relative_error) { return {.roundings = relative_error / epsilon(f32)}; }

std::vector<Job> make_jobs() {
  const auto product = [](Tensors& in) { return Tensors{matmul(in[0], in[1])}; };
  const auto transform = [](Tensors& in) { return Tensors{fft(in[0]), rfft(in[0])}; };
  const auto convolve = [](Tensors& in) { return Tensors{conv2d(in[0], in[1], {}, {.padding = 1})}; };
  const auto look_back = [](Tensors& in) {
    return Tensors{attention(in[0], in[1], in[2], {.causal = true})};
  };
  const auto mixed = [](Tensors& in) {
    const auto loss = [&] { return sum(matmul(conv2d(in[0], in[1]), in[2])); };
    const Tensor grad = value_and_grad(loss, {in[0]}).grads[0];
    return Tensors{grad, rfft(flatten(grad, 1))};
  };
  const auto matrices = [](DType dtype) {
    return [dtype] { return Tensors{small_integers({96, 128}, dtype), small_integers({128, 80}, dtype)}; };
  };
  const auto images = [](DType dtype) {
    return [dtype] {
      return Tensors{small_integers({2, 16, 12, 12}, dtype), small_integers({16, 16, 3, 3}, dtype)};
    };
  };
  const auto heads = [] {
    const Shape shape{1, 2, 128, 64};
    return Tensors{sample(shape, bf16), sample(shape, bf16), sample(shape, bf16, {1, 2})};
  };
  const auto images_and_matrix = [make = images(f32)] {
    Tensors inputs = make();
    inputs.push_back(small_integers({10, 64}, f32));
    return inputs;
  };
  return {{"f32 matmul", product, matrices(f32)},
          {"f16 matmul", product, matrices(f16)},
          {"fft", transform,
           [] {
             return Tensors{sample({6, 360})};
           },
           within(fourier::transform_error(360, f32))},
          {"f32 conv2d", convolve, images(f32)},
          {"f16 conv2d", convolve, images(f16)},
          {"attention", look_back, heads, within(attend::forward_error(bf16, 128 + 64, true))},
          {"a gradient and its rfft", mixed, images_and_matrix,
           within(fourier::transform_error(8 * 12 * 12, f32))}};
}

enum class Way : uint8_t { eagerly, in_a_new_pool, in_the_shared_pool, by_the_shared_graph };
constexpr int ways = 4;

Tensors run_job(const Job& job, Tensors inputs, Way way, Pool& shared_pool) {
  if (way == Way::eagerly) return job.step(inputs);
  if (way == Way::by_the_shared_graph) return job.shared.replay(inputs);
  Pool pool = way == Way::in_a_new_pool ? Pool() : shared_pool;
  return pool.capture_list(job.step, {inputs.begin(), inputs.end()}).replay(inputs);
}

SNUG_SUITE(ThreadsWithLibraries, each_device);

TEST_P(ThreadsWithLibraries, CaptureConvolutionsInPoolsThatTheyDrop) {
  const Tensor x = ones({2, 16, 12, 12}), w = ones({16, 16, 3, 3});
  const auto work = [&] {
    const auto step = [&](const Tensor& in) { return conv2d(in, w); };
    for (int i = 0; i < 30; ++i) EXPECT_TRUE(has_values(min(Pool().capture(step, x)(x)), {144}));
  };
  std::future<void> other = std::async(std::launch::async, work);
  work();
  other.get();
}

TEST_P(ThreadsWithLibraries, CaptureReplayAndRunEagerly) {
  std::vector<Job> jobs = make_jobs();
  for (Job& job : jobs) {
    for (int thread = 0; thread < threads; ++thread) {
      Tensors inputs = job.make_inputs();
      on_reference([&] { job.expected.push_back(job.step(inputs)); });
      job.inputs.push_back(mirror(inputs, device()));
    }
  }
  Pool pool;
  // Each is captured by the thread that needs it first, so that the libraries start up under contention too.
  std::vector<std::once_flag> is_captured(jobs.size());
  const Clock::duration length = !device().is_cuda() ? 0s : is_thorough() ? 60s : 3s;
  std::latch start(threads);

  const auto work = [&](int thread) {
    std::mt19937 choices(thread);
    const Stream own(device());
    const auto check = [&](size_t number, Way way) {
      Job& job = jobs[number];
      const Tensors& inputs = job.inputs[thread];
      const auto kind = choices() % 3;
      const StreamScope scope(kind == 0 ? Stream::default_for(device()) : kind == 1 ? own : Stream(device()));
      if (way == Way::by_the_shared_graph) {
        std::call_once(is_captured[number], [&] {
          job.shared = pool.capture_list(job.step, {inputs.begin(), inputs.end()});
        });
      }
      const Tensors results = run_job(job, inputs, way, pool);
      for (size_t i = 0; i < results.size(); ++i) {
        EXPECT_TRUE(close(results[i], job.expected[thread][i], job.tolerance))
            << job.name << ", result " << i << ", way " << static_cast<int>(way) << ", thread " << thread;
      }
    };
    start.arrive_and_wait();
    int64_t runs = 0;
    for (size_t i = 0; i < jobs.size(); ++i, ++runs)
      check((i + thread) % jobs.size(), static_cast<Way>(thread % ways));
    for (const auto end = Clock::now() + length; Clock::now() < end && !HasFailure(); ++runs) {
      const size_t number = choices() % jobs.size();
      check(number, static_cast<Way>(choices() % ways));
    }
    return runs;
  };

  std::vector<std::future<int64_t>> running;
  for (int thread = 0; thread < threads; ++thread)
    running.push_back(std::async(std::launch::async, work, thread));
  int64_t runs = 0;
  for (std::future<int64_t>& thread : running) runs += thread.get();
  fmt::print("{} threads checked {} runs\n", threads, runs);
}

}  // namespace
}  // namespace snug::test
