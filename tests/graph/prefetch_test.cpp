// The weights that a brief loop brings into L2 for the kernels after it.

#include "runtime/prefetch.h"

#include <snug/snug.h>

#include "ir/trace.h"
#include "support/emulator.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

using Tensors = std::vector<Tensor>;

const GpuInfo hopper{.sm = 90, .l2_bytes = 50_MiB};

Tensor layers(Tensor x, const Tensors& weights) {
  for (const Tensor& weight : weights) x = matmul(layer_norm(x, weight[0]), weight);
  return x;
}

detail::PlannedStep plan_of(int64_t rows, int64_t width, int count) {
  Tensors weights(count);
  for (Tensor& weight : weights) weight = empty({width, width}, bf16, Device::meta());
  const auto step = [&](Tensors& in) { return Tensors{layers(in[0], weights)}; };
  return detail::plan_ir(detail::trace(step, {Spec{{rows, width}, bf16}}, {}), {}, {});
}

std::vector<int64_t> first_prefetches(const detail::PlannedStep& step, const GpuInfo& gpu = hopper) {
  std::vector<int64_t> sizes;
  for (const Tensor& t : detail::state_to_prefetch(step, 0, gpu)) sizes.push_back(t.nbytes());
  return sizes;
}

TEST(Prefetch, TakesItsOwnWeightsAndThoseUpToTheNextLoop) {
  const detail::PlannedStep step = plan_of(128, 1024, 30);
  EXPECT_EQ(first_prefetches(step), (std::vector<int64_t>{2_KiB, 2_MiB, 2_KiB}));
  EXPECT_TRUE(detail::state_to_prefetch(step, 1, hopper).empty());
}

TEST(Prefetch, LeavesWhatWouldNotPay) {
  // Large weights, a model that fits in L2, a long loop, and an older card.
  EXPECT_EQ(first_prefetches(plan_of(128, 4096, 3)), (std::vector<int64_t>{8_KiB, 8_KiB}));
  EXPECT_TRUE(first_prefetches(plan_of(128, 1024, 3)).empty());
  EXPECT_TRUE(first_prefetches(plan_of(65536, 1024, 30)).empty());
  EXPECT_TRUE(first_prefetches(plan_of(128, 1024, 30), {.sm = 80}).empty());
}

SNUG_SUITE(Prefetching, (std::array{Mode::gpu_captured}));

TEST_P(Prefetching, ChangesNoResult) {
  // Views that start and end inside a word, of more state than L2 holds.
  const Tensor all = randn({gpu_info(device()).l2_bytes}, bf16) / 8;
  Tensors weights;
  for (const int64_t first : {int64_t{3}, all.size() - 72 * 72})
    weights.push_back(reshape(slice(all, 0, first, first + 72 * 72), {72, 72}));
  const auto graph =
      Pool().capture([&](const Tensor& x) { return layers(x, weights); }, Spec{{128, 72}, bf16});
  const Verification checked = verify(graph, randn({128, 72}, bf16));
  EXPECT_TRUE(checked.ok()) << to_string(checked);
}

}  // namespace
}  // namespace snug::test
