// Reductions over few long rows that are split among blocks, and the writes that follow them.

#include <snug/snug.h>

#include <algorithm>

#include "codegen/subkernel.h"
#include "ir/trace.h"
#include "passes/passes.h"
#include "support/emulator.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

SNUG_SUITE(LongRows, kernel_modes);

Tensor normalized(const Tensor& x, const Axes& axes) {
  const Tensor wide = x.to(f32);
  return ((wide - mean(wide, axes, true)) * rsqrt(var(wide, axes, true) + 1e-5)).to(x.dtype());
}

std::vector<Node> fused(const detail::FlatStep& step, const std::vector<StepInput>& inputs) {
  return detail::join_loops(detail::simplify(detail::trace(step, inputs, {})), /*packs=*/false).nodes;
}

/// Runs the one loop that `step` fuses into. The emulated mode is eager, and would not fuse it.
Tensor run_fused(const std::function<Tensor(const Tensor&)>& step, const Tensor& x) {
  const std::vector<Node> nodes = fused([&](auto& in) { return std::vector{step(in[0])}; }, {x});
  EXPECT_EQ(nodes.size(), 1);
  Node node = nodes.at(0);
  Tensor result = empty_like(x);
  for (Tensor& t : node.inputs) {
    if (t.storage()->is_addressed()) t = detail::with_storage(t, x.storage());
  }
  run(node.op, node.inputs, {detail::with_storage(node.outputs.at(0), result.storage())});
  return result;
}

TEST_P(LongRows, VarianceInEverySchedule) {
  // In registers, read in batches, split, across memory with and without a split, and in subrows.
  const std::vector<std::pair<Shape, Axes>> cases = {
      {{9, 3}, 1},   {{5, 1000}, 1},  {{3, 1280}, 1}, {{2, 70001}, 1},          {{40, 6, 49}, {0, 2}},
      {{7, 300}, 0}, {{3001, 24}, 0}, {{9000, 3}, 0}, {{2, 4100, 8, 8}, {1, 3}}};
  for (const auto& [shape, axes] : cases) {
    const auto step = [&axes = axes](const Tensor& x) { return var(x, axes); };
    // A mean so far from 0 that its rounding is a thousandth of the spread.
    EXPECT_TRUE(matches_reference(step, {sample(shape, f32, {9999, 10001})})) << format_shape(shape);
  }
  EXPECT_TRUE(matches_reference([](const Tensor& x) { return var(x, 0); }, {sample({3001, 8}, f64)}));
  EXPECT_TRUE(
      matches_reference([](const Tensor& x) { return var(x, 0); }, {sample({3001, 32}, i8, {-99, 99})}));
}

TEST_P(LongRows, VarianceOfEqualHugeAndInfiniteValues) {
  const Tensor x = full({3001, 8}, 3e38);
  select(select(x, 1, 1), 0, 0).assign(-3e38);
  select(select(x, 1, 2), 0, 3000).assign(INFINITY);
  select(x, 1, 3).assign(0.1);
  // The square of this outlier is past the range of f32, and the variance is not.
  select(x, 1, 4).assign(0);
  select(select(x, 1, 4), 0, 0).assign(0x1p68);
  EXPECT_TRUE(has_values(call([](const Tensor& t) { return var(t, 0); }, x),
                         {0, INFINITY, NAN, 0, 0x1p136 * 3000 / 3001 / 3001, 0, 0, 0}));
}

TEST_P(LongRows, SeveralPassesAcrossMemory) {
  EXPECT_TRUE(matches_reference([](const Tensor& x) { return softmax(x, 0); }, {sample({5003, 24})}));
  EXPECT_TRUE(
      matches_reference([](const Tensor& x) { return log_softmax(x, 1); }, {sample({3, 2500, 16}, bf16)}));
}

TEST_P(LongRows, SubrowsOfAnyReduction) {
  const auto step = [](const Tensor& x) { return std::tuple(sum(x, {1, 3}), max(x, {1, 3})); };
  EXPECT_TRUE(matches_reference(step, {sample({2, 3301, 8, 10}, i32, {-1000, 1000})}));
}

TEST_P(LongRows, ShortSubrowsAndTheWrite) {
  const auto step = [](const Tensor& x) { return normalized(x, {1, 3}); };
  EXPECT_TRUE(matches_reference(
      [&](const Tensor& x) { return GetParam() == Mode::emulated ? run_fused(step, x) : step(x); },
      {sample({32, 64, 32, 8}, f32)}, {.scale = 1}));
}

Tensor with_running_mean(const Tensor& x, const Tensor& running) {
  const Axes axes = {0, 2};
  running.assign(running * 0.9 + mean(x, axes, true) * 0.1);
  return normalized(x, axes);
}

TEST_P(LongRows, RunningStatisticsBesideTheWrite) {
  for (const Shape& shape : {Shape{3001, 24, 1}, Shape{400, 3, 196}, Shape{8, 5, 20}}) {
    EXPECT_TRUE(matches_reference(with_running_mean,
                                  {sample(shape, f32, {0, 2}), sample({1, shape[1], 1}, f32, {1, 2})}))
        << format_shape(shape);
  }
}

struct FusedNorm : ModeTest {};
SNUG_RUN_IN(FusedNorm, (std::array{Mode::emulated, Mode::gpu}));

TEST_P(FusedNorm, MatchesItsParts) {
  // Batch norm with channels last and first, instance norm and group norm. Halves are written in wider
  // vectors than they are summed in, which straddle the groups of the last.
  const std::vector<std::pair<Spec, Axes>> cases = {
      {{{3001, 24}}, 0},      {{{400, 3, 196}}, {0, 2}},
      {{{3, 2500, 16}}, 1},   {{{2, 3301, 8, 10}}, {1, 3}},
      {{{3001, 24}, f16}, 0}, {{{2, 3301, 8, 10}, f16}, {1, 3}}};
  for (const auto& [spec, axes] : cases) {
    const auto step = [&axes = axes](const Tensor& x) { return normalized(x, axes); };
    const Tensor x = sample(spec.shape, spec.dtype).to(device());
    Tensor expected;
    on_reference([&] { expected = step(x.to(Device::cpu())); });
    EXPECT_TRUE(close(run_fused(step, x), expected)) << fmt::format("{}", spec);
  }
}

TEST(GeneratedSource, EveryStateOfALongRowCompiles) {
  SNUG_NEEDS_NVRTC();
  const auto meta = [](const Shape& shape, DType dtype) { return empty(shape, dtype, Device::meta()); };
  const auto work = [&] {
    var(meta({9000, 64}, bf16), 0);
    var(meta({9000, 64}, f64), 0);
    var(meta({9000, 64}, f64), 1);
    var(meta({4, 90000}, f32), 1);
    var(meta({4, 640}, f64), 1);
    argmax(meta({9000, 64}, i8), 0);
    log_softmax(meta({9000, 64}, f16), 0);
  };
  EXPECT_GE(compile_kernels(work), 6 * 4);
}

std::vector<codegen::Subkernel> subkernels_of(const Node& node) {
  return codegen::reduction_subkernels(loop::Loop::of(node).value(), {});
}

TEST(BatchNorm, TakesTwoPassesEachWay) {
  const auto forward = [](auto& in) { return std::vector{normalized(in[0], 0)}; };
  const Spec images{{128 * 56 * 56, 64}, bf16};
  const std::vector<Node> nodes = fused(forward, {images});
  ASSERT_EQ(nodes.size(), 1);
  // The sums, their merge by a few blocks, and the write.
  const std::vector<codegen::Subkernel> subkernels = subkernels_of(nodes[0]);
  ASSERT_EQ(subkernels.size(), 3);
  EXPECT_LT(subkernels[1].grid.blocks, subkernels[0].grid.blocks / 2);
  EXPECT_EQ(subkernels[2].body.find("merge"), std::string::npos);

  // The product stands for the layers after it.
  const auto both_ways = [](auto& in) {
    return value_and_grad([&] { return sum(matmul(normalized(in[0], 0), in[1])); }, {in[0]}).grads;
  };
  const Node backward = fused(both_ways, {images, Spec{{64, 64}, bf16}}).back();
  const std::vector<int> stages = loop::Loop::of(backward).value().program.stages();
  EXPECT_EQ(std::ranges::max(stages), 1);
  EXPECT_EQ(subkernels_of(backward).size(), 3);
}

TEST(BatchNorm, UpdatesItsRunningStatisticsInTheSameLoop) {
  const std::vector<StepInput> inputs = {Spec{{128, 256, 196}}, Spec{{1, 256, 1}}};
  EXPECT_EQ(fused([](auto& in) { return std::vector{with_running_mean(in[0], in[1])}; }, inputs).size(), 1);
  // Here some blocks would still need the old value when another has stored the new one.
  const auto uses_the_old_value = [](auto& in) {
    const Tensor y = in[0] - mean(in[0], {0, 2}, true) - in[1];
    in[1].assign(mean(in[0], {0, 2}, true));
    return std::vector{y};
  };
  EXPECT_GT(fused(uses_the_old_value, inputs).size(), 1);
}

TEST(Fusion, DoesNotReadManyInputsInEachPassToSaveOne) {
  const auto kernels = [](const Spec& spec, int64_t axis) {
    const auto step = [&](auto& in) { return std::vector{softmax(in[0] + in[1] + in[2] + in[3], axis)}; };
    return fused(step, {spec, spec, spec, spec}).size();
  };
  // Along memory a row stays in registers. Across it, each of three passes would read all four inputs.
  EXPECT_EQ(kernels({{1 << 20, 64}}, 1), 1);
  EXPECT_EQ(kernels({{1 << 20, 64}}, 0), 2);
}

}  // namespace
}  // namespace snug::test
