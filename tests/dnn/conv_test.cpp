#include <snug/snug.h>

#include <algorithm>

#include "finite_differences.h"

namespace snug::test {
namespace {

/// One output of conv2d, straight from its definition.
double output_at(const Tensor& x, const Tensor& w, const Conv2dOptions& options,
                 const std::array<int64_t, 4>& at) {
  const auto element = [](Tensor t, const std::array<int64_t, 4>& index) {
    for (const int64_t i : index) t = select(t, 0, i);
    return t.item<double>();
  };
  const int64_t first_channel = at[1] / (w.shape(0) / options.groups) * w.shape(1);
  double sum = 0;
  for (int64_t term = 0; term < w.size() / w.shape(0); ++term) {
    const int64_t channel = term / w.shape(3) / w.shape(2);
    const int64_t down = term / w.shape(3) % w.shape(2);
    const int64_t across = term % w.shape(3);
    const int64_t row = at[2] * options.stride.first + down * options.dilation.first - options.padding.first;
    const int64_t column =
        at[3] * options.stride.second + across * options.dilation.second - options.padding.second;
    if (row < 0 || row >= x.shape(2) || column < 0 || column >= x.shape(3)) continue;
    sum += element(w, {at[1], channel, down, across}) *
           element(x, {at[0], first_channel + channel, row, column});
  }
  return sum;
}

const Conv2dOptions everything{.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}, .groups = 2};

struct Conv : GradientTest {};
SNUG_RUN_IN(Conv, eager_and_captured);

TEST_P(Conv, CausalDepthwiseSeesOnlyThePast) {
  const auto step = [](const Tensor& x, const Tensor& w, const Tensor& bias) {
    return conv1d(x, w, bias, {.padding = {1, 0}, .groups = 2});
  };
  const Tensor y = call(step, tensor_of({1, 2, 3, 4, 5, 6}, {1, 2, 3}), tensor_of({10, 1, -1, 1}, {2, 1, 2}),
                        tensor_of({0, 100}));
  EXPECT_TRUE(has_values(y, {1, 12, 23, 104, 101, 101}));
}

TEST_P(Conv, EqualsItsDefinition) {
  const Tensor x = moveaxis(sample({2, 6, 5, 4}, f64), -1, 1);
  const Tensor w = flip(sample({6, 2, 3, 2}, f64), 3);
  const auto step = [](const Tensor& a, const Tensor& b) { return conv2d(a, b, {}, everything); };
  const std::vector<Tensor> in = mirror({x, w}, device());
  const Tensor y = call(step, in[0], in[1]);
  ASSERT_EQ(y.shape(), (Shape{2, 6, 3, 7}));
  std::vector<double> expected;
  for (int64_t i = 0; i < y.size(); ++i)
    expected.push_back(output_at(x, w, everything, {i / 126, i / 21 % 6, i / 7 % 3, i % 7}));
  EXPECT_TRUE(has_values(y, expected, {}));
}

TEST_P(Conv, GradientsMatchFiniteDifferences) {
  const auto dense = [](const std::vector<Tensor>& in) { return conv2d(in[0], in[1], in[2], everything); };
  EXPECT_TRUE(
      gradients_match(dense, {sample({2, 4, 4, 3}, f64), sample({4, 2, 3, 2}, f64), sample({4}, f64)}));
  const auto depthwise = [](const std::vector<Tensor>& in) {
    return conv1d(transpose(in[0]), in[1], in[2], {.stride = 2, .padding = {2, 0}, .groups = 3});
  };
  EXPECT_TRUE(gradients_match(depthwise, {sample({2, 7, 3}, f64), sample({6, 1, 3}, f64), sample({6}, f64)}));
}

TEST_P(Conv, GradientsHaveGradients) {
  const auto gradients = [](const std::vector<Tensor>& in) {
    const auto loss = [&] { return sum(square(conv1d(in[0], in[1], {}, {.stride = 2}))); };
    const std::vector<Tensor> grads = value_and_grad(loss, {in[0], in[1]}).grads;
    return concat({flatten(grads[0]), flatten(grads[1])});
  };
  EXPECT_TRUE(gradients_match(gradients, {sample({1, 2, 5}, f64), sample({2, 2, 2}, f64)}));
}

// In 16 bits their channels are widened, and in f64 they are not. Sums of small integers are exact in both.
TEST_P(Conv, PicturesKeepTheirValuesAndGradients) {
  const auto integers = [](const Shape& shape) { return sample(shape, i8, {-1, 1}); };
  const Tensor first = integers({2, 3, 9, 14}), last = moveaxis(integers({2, 9, 14, 3}), 3, 1),
               w = integers({17, 3, 4, 4});
  for (const Conv2dOptions& options :
       {Conv2dOptions{.stride = 4}, Conv2dOptions{.stride = 2, .padding = 1}}) {
    const auto step = [&](const Tensor& x, const Tensor& weight) {
      Tensor y;
      const auto grads =
          value_and_grad([&] { return sum(y = conv2d(x, weight, {}, options)); }, {x, weight}).grads;
      return std::array{y, grads[0], grads[1]};
    };
    for (const Tensor& x : {first, last}) {
      const auto as = [&](DType dtype) {
        return x.is_contiguous() ? x.to(dtype) : moveaxis(moveaxis(x, 1, 3).to(dtype), 3, 1);
      };
      const std::vector<Tensor> in = mirror({as(f16), w.to(f16)}, device());
      const std::array got = call(step, in[0], in[1]), expected = step(as(f64), w.to(f64));
      EXPECT_EQ(got[0].strides(), expected[0].strides());
      for (size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(equal(got[i].to(f64), expected[i])) << i;
    }
  }
}

TEST_P(Conv, AnEmptyBatchGivesTheWeightsNoGradient) {
  const auto step = [](const Tensor& x, const Tensor& w) {
    return value_and_grad([&] { return sum(conv1d(x, w)); }, {w}).grads[0];
  };
  EXPECT_TRUE(has_values(call(step, zeros({0, 1, 5}), ones({1, 1, 2})), {0, 0}));
}

TEST(ConvLayout, KeepsChannelsLastAndPromotes) {
  const Tensor x = transpose(zeros({2, 9, 4}, bf16));
  const Tensor y = conv1d(x, zeros({6, 4, 3}), zeros({6}));
  EXPECT_TRUE(transpose(y).is_contiguous());
  EXPECT_EQ(y.dtype(), f32);
}

TEST(ConvPlan, ReservesWhatItsShapesNeedWithinTheLimit) {
  const auto step = [](const Tensor& x, const Tensor& w) { return conv2d(x, w, {}, {.padding = 1}); };
  const auto arena = [&](int64_t limit, int64_t batch) {
    return plan(PoolOptions{.conv_workspace = limit}, step, Spec{{batch, 64, 56, 56}}, Spec{{64, 64, 3, 3}})
        .arena;
  };
  EXPECT_EQ(arena(0, 1), 0);
  EXPECT_EQ(arena(2_MiB, 1), 2_MiB);
  // A large result fills the card without partial sums.
  EXPECT_LT(arena(256_MiB, 64), 2_MiB);
}

TEST(ConvPlan, WinogradGivesCudnnEveryPassOfF32AndRoomForItsTransforms) {
  const auto plan_with = [](bool winograd) {
    const auto step = [&](const Tensor& x, const Tensor& w) {
      return value_and_grad(
                 [&] { return sum(square(conv2d(x, w, {}, {.padding = 1, .winograd = winograd}))); }, {w})
          .grads;
    };
    return plan(step, Spec{{8, 64, 56, 56}}, Spec{{64, 64, 3, 3}});
  };
  const Plan direct = plan_with(false), transformed = plan_with(true);
  EXPECT_EQ(std::ranges::count(direct.kernels, "cuDNN", &PlannedKernel::implementation), 1);
  EXPECT_EQ(std::ranges::count(transformed.kernels, "cuDNN", &PlannedKernel::implementation), 2);
  EXPECT_GT(transformed.arena, direct.arena);
}

TEST(ConvErrors, NameTheCause) {
  const Tensor x = empty({2, 4, 9});
  const Tensor w = empty({6, 4, 3});
  EXPECT_TRUE(throws<ShapeError>([&] { conv2d(x, w); }, {"conv2d", "4 axes"}));
  EXPECT_TRUE(
      throws<ShapeError>([&] { conv1d(x, w, {}, {.groups = 2}); }, {"channels of one group", "(6, 4, 3)"}));
  EXPECT_TRUE(throws<ShapeError>([&] { conv1d(x, empty({6, 1, 3}), {}, {.groups = 4}); }, {"outputs"}));
  EXPECT_TRUE(throws<ShapeError>([&] { conv1d(x, w, empty({4})); }, {"bias (4,)"}));
  EXPECT_TRUE(throws<ShapeError>([&] { conv1d(x, w, {}, {.dilation = 5}); }, {"spans 11", "only 9"}));
  EXPECT_TRUE(throws<ShapeError>([&] { conv1d(x, w, {}, {.padding = INT64_MAX}); }, {"overflow"}));
  EXPECT_TRUE(throws<Error>([&] { conv1d(x, w, {}, {.stride = 0}); }, {"stride (0)"}));
  EXPECT_TRUE(throws<TypeError>([&] { conv1d(empty({2, 4, 9}, i32), w); }, {"i32"}));
}

SNUG_SUITE(LargeConv, gpu_only);

// With equal images, the last must come out as one image alone does, and the weights' gradient is a multiple.
TEST_P(LargeConv, ReachesPast2To32Elements) {
  SNUG_NEEDS_MEMORY(40_GiB);
  constexpr int64_t batch = 4100;
  for (const int64_t groups : {1, 16}) {
    const auto passes = [groups](const Tensor& x, const Tensor& w) {
      Tensor y;
      const auto loss = [&] { return sum(y = conv1d(x, w, {}, {.padding = 1, .groups = groups})); };
      const std::vector<Tensor> grads = value_and_grad(loss, {x, w}).grads;
      return std::array{clone(select(y, 0, -1)), clone(select(grads[0], 0, -1)),
                        grads[1].to(f32) / x.shape(0)};
    };
    const Tensor image = sample({1, 16, 65536}, bf16);
    const Tensor w = sample({16, 16 / groups, 3}, bf16);
    const std::array expected = passes(image, w);
    const std::array got =
        passes(clone(broadcast_to(image.to(device()), {batch, 16, 65536})), w.to(device()));
    EXPECT_TRUE(close(got[0], expected[0]));
    EXPECT_TRUE(close(got[1], expected[1]));
    EXPECT_TRUE(close(got[2], expected[2], {.roundings = 2 * epsilon(bf16) / epsilon(f32)}));
  }
}

}  // namespace
}  // namespace snug::test
