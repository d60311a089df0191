#include <snug/snug.h>

#include <algorithm>

#include "cuda/capture.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

using cuda::check;

SNUG_SUITE(EmbeddedLoops, gpu_only);

void launch_and_wait(cudaGraph_t graph) {
  check(cudaGraphLaunch(cuda::instantiate(graph).get(), nullptr), "cudaGraphLaunch");
  check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
}

cuda::Owned<cudaGraph_t> new_graph() {
  cudaGraph_t graph = nullptr;
  check(cudaGraphCreate(&graph, 0), "cudaGraphCreate");
  return {graph, [](cudaGraph_t g) { cuda::warn(cudaGraphDestroy(g), "cudaGraphDestroy"); }};
}

TEST_P(EmbeddedLoops, ALongScanIsUnrolledInAChildGraph) {
  const Tensor xs = randint(0, 9, {5003, 2});
  const auto sums = [](const Tensor& t) {
    return scan(
               [](const Tensor& s, const Tensor& x) {
                 return std::pair{s + x, s + x};
               },
               zeros({2}, i64), t)
        .second;
  };
  const auto captured = Pool().capture(sums, xs);
  ASSERT_GT(std::ranges::count(captured.plan().kernels, "conditional node", &PlannedKernel::implementation),
            0);
  const EmbeddedStep step(captured, {xs});
  const cuda::Owned<cudaGraph_t> graph = new_graph();
  step.add_to(graph.get());
  launch_and_wait(graph.get());
  EXPECT_TRUE(equal(step.outputs()[0], cumsum(xs, 0)));
}

TEST_P(EmbeddedLoops, TheBandsOfAnImageNeedNoConditionalNode) {
  const Tensor w = randn({32, 2, 3, 3}), x = randn({1, 2, 256, 16});
  const auto step = [&](const Tensor& image) { return sum(tanh(conv2d(image, w, {}, {.padding = 1})), 1); };
  PoolOptions options{.budget = 0, .conv_workspace = 0, .tune = false};
  options.budget = plan(options, step, x).peak;
  const auto captured = Pool(device(), options).capture(step, x);
  ASSERT_GT(std::ranges::max(captured.plan().kernels, {}, &PlannedKernel::runs).runs, 16);
  const EmbeddedStep embedded(captured, {x});
  const cuda::Owned<cudaGraph_t> graph = new_graph();
  embedded.add_to(graph.get());
  launch_and_wait(graph.get());
  EXPECT_TRUE(equal(embedded.outputs()[0], Pool(device(), options).capture(step, x)(x)));
}

TEST_P(EmbeddedLoops, AWhileLoopJoinsACaptureButNoChildGraph) {
  const Tensor x = ones({});
  const auto grow = [&] {
    x.assign(
        while_loop([&](const Tensor& s) { return s < 5 * x; }, [](const Tensor& s) { return 2 * s; }, x));
  };
  const EmbeddedStep step(Pool().capture(grow), {});
  EXPECT_TRUE(
      throws<CaptureError>([&] { step.add_to(new_graph().get()); }, {"while_loop at", "child graph"}));

  const cuda::Owned<cudaStream_t> own = cuda::new_stream();
  step.enqueue(own.get());
  check(cudaStreamSynchronize(own.get()), "cudaStreamSynchronize");
  cuda::Capture capture(own.get());
  step.enqueue(own.get());
  launch_and_wait(capture.end().get());
  EXPECT_TRUE(has_values(x, {64}));
}

// A product of one row reads its weights early if nothing in its own body writes them.
TEST_P(EmbeddedLoops, ABodySeesTheWeightsThatWereWrittenJustBeforeIt) {
  const Tensor w = zeros({64, 64}), terms = ones({8192});
  const auto graph = Pool().capture([&] {
    w += mean(broadcast_to(terms, {64, 64, 8192}), -1);
    return scan([&](const Tensor& s) { return std::pair{nn::linear(s, w) / 64, s}; }, ones({1, 64}), 2).first;
  });
  for (int i = 1; i < 20; ++i) EXPECT_EQ(min(graph()).item<int>(), i * i);
}

}  // namespace
}  // namespace snug::test
