// The kernels of eager calls, which take their sizes as parameters.

#include <snug/snug.h>

#include "core/size_generic.h"
#include "ir/body.h"
#include "support/emulator.h"
#include "support/fixtures.h"
#include "support/guards.h"

namespace snug::test {
namespace {

constexpr std::array eager_kernel_modes = {Mode::emulated_generic, Mode::gpu};
SNUG_SUITE(GenericKernel, eager_kernel_modes);

TEST_P(GenericKernel, FlatLoopsOfAnyLength) {
  const auto step = [](const Tensor& a) { return a * 2; };
  for (const int64_t size : {1, 2, 7, 8, 9, 4096, 16389})
    EXPECT_TRUE(matches_reference(step, {sample({size}, bf16)})) << size;
  EXPECT_TRUE(matches_reference([](const Tensor& a) { return arange(a.size()) + a; }, {sample({1003}, i64)}));
}

TEST_P(GenericKernel, DividesByAnySize) {
  const auto step = [](const Tensor& a, const Tensor& b) { return flip(slice(a, 2, 1, {}), 1) - b; };
  for (const int64_t n : {2, 3, 7, 16, 31, 64, 127, 641})
    EXPECT_TRUE(matches_reference(step, {sample({3, n, 645 - n}), sample({n, 1})})) << n;
}

TEST_P(GenericKernel, GathersAndIndexMaps) {
  const auto step = [](const Tensor& x, const Tensor& indices) {
    return std::tuple(take(x, indices, 0), nn::roll(x, 3, 1), pad(x, {{1, 2}, {2, 1}}));
  };
  for (const int64_t n : {5, 100})
    EXPECT_TRUE(matches_reference(step, {sample({n, n + 2}), sample({9}, i32, {-5, 4})})) << n;
}

TEST_P(GenericKernel, Transposes) {
  const auto step = [](const Tensor& x) { return contiguous(permute(x, {0, 2, 1})); };
  for (const Shape& shape : {Shape{1, 131, 67}, Shape{3, 64, 128}, Shape{5, 70, 17}, Shape{2, 900, 3}})
    EXPECT_TRUE(matches_reference(step, {sample(shape, f16)})) << format_shape(shape);
}

TEST_P(GenericKernel, RowsOfEveryLength) {
  const auto step = [](const Tensor& x) { return std::tuple(softmax(x, -1), var(x, -1), argmin(x, -1)); };
  for (const Shape& shape : {Shape{700, 3}, Shape{37, 128}, Shape{300, 33}, Shape{5, 1000}, Shape{3, 8192},
                             Shape{2, 8193}, Shape{2, 70001}}) {
    EXPECT_TRUE(matches_reference(step, {sample(shape)})) << format_shape(shape);
  }
}

TEST_P(GenericKernel, Columns) {
  const auto step = [](const Tensor& x) { return std::tuple(softmax(x, 0), var(x, 0)); };
  for (const Shape& shape : {Shape{3, 5000}, Shape{128, 256}, Shape{3001, 24}, Shape{9000, 3}, Shape{50, 2}})
    EXPECT_TRUE(matches_reference(step, {sample(shape)})) << format_shape(shape);
  EXPECT_TRUE(matches_reference([](const Tensor& x) { return max(x, {0, 2}); }, {sample({300, 5, 44})}));
}

TEST_P(GenericKernel, VectorsOfLargeTensors) {
  const auto step = [](const Tensor& x, const Tensor& row) {
    return std::tuple(x - row, max(x, 0), max(x, 1), contiguous(transpose(x)));
  };
  EXPECT_TRUE(matches_reference([](const Tensor& x) { return max(x, 1); }, {sample({4200, 1009})}));
  EXPECT_TRUE(matches_reference(step, {sample({2064, 2080}, i8, {-60, 60}), sample({2080}, i8, {-60, 60})}));
}

TEST_P(GenericKernel, ManyShortRows) {
  EXPECT_TRUE(
      matches_reference([](const Tensor& x) { return argmax(x, 1); }, {sample({(1 << 21) + 37, 3}, f16)}));
}

TEST_P(GenericKernel, MoreStridesThanItsTableOfSizesHolds) {
  const auto step = [](const Tensor& x, const Tensor& indices, const Tensor& values) {
    std::vector<int64_t> reversed;
    for (int64_t axis = indices.ndim(); axis-- > 0;) reversed.push_back(axis);
    return scatter_add(x, permute(indices, reversed), permute(values, reversed));
  };
  const Shape shape(14, 2);
  EXPECT_TRUE(matches_reference(step, {sample({50}, i32), sample(shape, i32, {0, 49}), sample(shape, i32)}));
}

TEST_P(GenericKernel, PartsOfOneTensorAsOperands) {
  const auto step = [](const Tensor& x) { return std::tuple(x * x, x * flip(x), x * clone(x)); };
  EXPECT_TRUE(matches_reference(step, {sample({64})}));
}

// NVRTC 13 never finishes some ways to choose between two states that are structs.
TEST(GenericSource, CompilesForEachStateOfAReduction) {
  SNUG_NEEDS_NVRTC();
  const auto work = [] {
    for (const Shape& shape : {Shape{50, 1000}, Shape{3, 5'000'000}}) {
      const Tensor x = empty(shape, f32, Device::meta());
      for (const int64_t axis : {0, 1}) {
        var(x, axis);
        argmax(x, axis);
      }
      sum(empty(shape, DType::c128, Device::meta()), 1);
    }
  };
  const std::vector<Node> nodes = detail::record_nodes(work);
  ASSERT_GE(nodes.size(), 10);
  for (const Node& node : nodes) {
    const auto& op = dynamic_cast<const detail::SizeGeneric&>(*node.op);
    EXPECT_NE(op.prepare_generic(node, compile_only_target(90)).launch, nullptr);
  }
}

}  // namespace
}  // namespace snug::test
