#include <cuda_runtime_api.h>
#include <snug/snug.h>

#include <future>

#include "support/fixtures.h"

namespace snug::test {
namespace {

SNUG_SUITE(Queueing, gpu_only);

TEST_P(Queueing, AReplayReturnsWhileItsStreamIsBlocked) {
  const Tensor w = randn({256, 256});
  const auto graph = Pool().capture([&](const Tensor& x) { return softmax(matmul(x, w)); }, Spec{{64, 256}});
  const std::vector<Tensor> inputs = {randn({64, 256}), randn({64, 256})};
  const Tensor expected = graph(inputs[1]);
  graph(inputs[0]);
  synchronize();

  // If a replay waited for the stream, the gate would time out instead of being opened.
  struct Gate {
    std::promise<void> open;
    std::future<void> opened = open.get_future();
    bool timed_out = false;
  } gate;
  const auto block = [](void* data) {
    auto& own = *static_cast<Gate*>(data);
    own.timed_out = own.opened.wait_for(std::chrono::seconds(20)) == std::future_status::timeout;
  };
  ASSERT_EQ(cudaLaunchHostFunc(Stream::current(device()).native(), block, &gate), cudaSuccess);
  for (int i = 0; i < 3; ++i) graph(inputs[i % 2]);
  const Tensor last = graph(inputs[1]);
  gate.open.set_value();
  synchronize();
  EXPECT_FALSE(gate.timed_out);
  EXPECT_TRUE(equal(last, expected));
}

}  // namespace
}  // namespace snug::test
