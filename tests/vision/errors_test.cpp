#include <snug/snug.h>

#include <cmath>

#include "support/fixtures.h"

// A program's own functions of these names stay its own.
namespace user {
using namespace snug;
int max_pool2d(const Arg& /*x*/, int /*size*/) { return 1; }
int batch_norm(const Tensor& /*x*/, const Tensor& /*weight*/, const Tensor& /*bias*/) { return 2; }
int conv3d(const Arg& /*x*/, const Tensor& /*weight*/) { return 3; }
static_assert(std::is_same_v<
              decltype(max_pool2d(Tensor(), 2) + batch_norm(Tensor(), {}, {}) + conv3d(Tensor(), {})), int>);
}  // namespace user

namespace snug::test {
namespace {

using nn::Interpolation;

Tensor meta(const Shape& shape, DType dtype = f32) { return empty(shape, dtype, Device::meta()); }

#define EXPECT_REFUSED(Exception, call, ...) EXPECT_TRUE(throws<Exception>([&] { call; }, {__VA_ARGS__}))

TEST(VisionErrors, NameTheOpTheShapesAndTheLine) {
  const Tensor x = meta({2, 4, 5, 6});
  const std::string line = fmt::format("errors_test.cpp:{}", __LINE__ + 1);
  EXPECT_REFUSED(ShapeError, nn::max_pool2d(x, 6), "max_pool2d", "(2, 4, 5, 6)", "spans 6", line);
}

TEST(VisionErrors, NameALayerAndTheLineThatMadeIt) {
  nn::Parameters parameters;
  const nn::Conv2d conv(parameters, "encoder.conv", 4, 4, 3);
  EXPECT_TRUE(throws<ShapeError>([&] { conv(ones({1, 5, 8, 8})); }, {"in encoder.conv: x is (1, 5, 8, 8)"}));
  const std::string line = fmt::format("errors_test.cpp:{}", __LINE__ + 1);
  EXPECT_TRUE(throws<ShapeError>([&] { nn::GroupNorm(parameters, "norm", 3, 4); }, {line}));
}

TEST(VisionErrors, OfPooling) {
  const Tensor x = meta({2, 4, 5, 6});
  EXPECT_REFUSED(ShapeError, nn::max_pool1d(x, 2), "2 or 3 axes");
  EXPECT_REFUSED(ShapeError, nn::max_pool2d(x, {2, 2, 2}), "kernel_size has 3 numbers for 2 axes");
  EXPECT_REFUSED(ShapeError, nn::max_pool2d(x, 2, {.stride = 0}), "stride (0)");
  EXPECT_REFUSED(ShapeError, nn::max_pool2d(x, 3, {.dilation = INT64_MAX}), "overflow");
  EXPECT_REFUSED(ShapeError, nn::avg_pool2d(x, 3, {.padding = 2}), "more than half");
  EXPECT_REFUSED(ShapeError, nn::avg_pool2d(meta({2, 0, 5, 6}), 2), "only its batch");
  EXPECT_REFUSED(TypeError, nn::avg_pool2d(x.to(i32), 2), "i32");
  EXPECT_REFUSED(Error, nn::avg_pool2d(x, 2, {.divisor_override = 0}), "divisor_override");
  EXPECT_REFUSED(ShapeError, nn::adaptive_avg_pool2d(x, 0), "output_size (0)");
}

TEST(VisionErrors, OfNorms) {
  const Tensor x = meta({2, 4, 5, 6}), four = meta({4});
  EXPECT_REFUSED(ShapeError, nn::batch_norm(x, four, meta({3})), "running_var (3,)");
  EXPECT_REFUSED(Error, nn::batch_norm(x, {}, {}), "no running statistics");
  EXPECT_REFUSED(Error, nn::batch_norm(x, four, {}), "go together");
  EXPECT_REFUSED(ShapeError, nn::batch_norm(meta({1, 4}), {}, {}, {}, {}, {true}), "more than one value");
  EXPECT_REFUSED(ShapeError, nn::instance_norm(meta({2, 4, 1})), "more than one position");
  EXPECT_REFUSED(ShapeError, nn::group_norm(x, 3), "3 groups");
  EXPECT_REFUSED(Error, nn::group_norm(x, 2, {}, {}, NAN), "eps");
}

TEST(VisionErrors, OfResampling) {
  const Tensor x = meta({2, 4, 5, 6});
  EXPECT_REFUSED(Error, nn::interpolate(x, {}), "either size or scale_factor");
  EXPECT_REFUSED(Error, nn::interpolate(x, {.size = 3, .scale_factor = 2}), "either size or scale_factor");
  EXPECT_REFUSED(Error, nn::interpolate(x, {.size = 3, .align_corners = true}), "align_corners");
  EXPECT_REFUSED(Error, nn::interpolate(x, {.size = 3, .antialias = true}), "antialias");
  EXPECT_REFUSED(ShapeError, nn::interpolate(x, {.size = 3, .mode = Interpolation::linear}), "for 3 axes");
  for (const double factor : {0.1, -1., 1e300, std::nan("")})
    EXPECT_REFUSED(ShapeError, nn::interpolate(x, {.scale_factor = factor}), "scale_factor");
  EXPECT_REFUSED(ShapeError, nn::interpolate(x, {.size = INT64_MAX}), "overflow");
  EXPECT_REFUSED(ShapeError, nn::grid_sample(x, meta({2, 3, 3, 3})), "(2, 3, 3, 3)", "2 coordinates");
  EXPECT_REFUSED(ShapeError, nn::grid_sample(x, meta({1, 3, 3, 2})), "batches differ");
  EXPECT_REFUSED(Error, nn::grid_sample(x, meta({2, 3, 3, 2}), {Interpolation::area}), "mode");
  EXPECT_REFUSED(ShapeError, nn::fold(meta({2, 9, 4}), 3, 2), "multiple of the kernel's 4");
  EXPECT_REFUSED(ShapeError, nn::fold(meta({2, 8, 5}), 3, 2), "2 x 2 windows");
  EXPECT_REFUSED(ShapeError, nn::pixel_shuffle(x, 3), "multiple of 9");
}

TEST(VisionErrors, OfConvolutions) {
  const Tensor x = meta({2, 4, 5, 6}), w = meta({4, 4, 3, 3});
  EXPECT_REFUSED(Error, conv2d(x, w, {}, {.stride = 2, .same_padding = true}), "same_padding");
  EXPECT_REFUSED(ShapeError, nn::conv3d(x, w), "conv3d", "5 axes");
  EXPECT_REFUSED(ShapeError, nn::conv_transpose2d(x, meta({3, 4, 3, 3})), "first axis");
  EXPECT_REFUSED(ShapeError, nn::conv_transpose2d(x, w, {}, {.output_padding = 1}), "output_padding (1)");
  EXPECT_REFUSED(ShapeError, nn::conv_transpose2d(x, w, {}, {.padding = 4}), "leaves none");
}

TEST(VisionErrors, OfSpectra) {
  EXPECT_REFUSED(ShapeError, nn::stft(meta({8}), 16), "stft", "too short");
  EXPECT_REFUSED(ShapeError, nn::stft(meta({8}), 16, {.center = false}), "n_fft (16)");
  EXPECT_REFUSED(ShapeError, nn::stft(meta({80}), 16, {.window = meta({17})}), "(17,)");
  EXPECT_REFUSED(TypeError, nn::stft(meta({80}, c64), 16), "one-sided");
  EXPECT_REFUSED(TypeError, nn::istft(meta({9, 4}), 16), "c64");
  EXPECT_REFUSED(ShapeError, nn::istft(meta({8, 4}, c64), 16), "9 frequencies");
  EXPECT_REFUSED(ShapeError, nn::istft(meta({9, 4}, c64), 16, {.hop_length = 17}), "gaps");
}

TEST(VisionErrors, OfLayers) {
  nn::Parameters p;
  EXPECT_REFUSED(ShapeError, nn::Conv2d(p, "conv", 4, 6, 3, {.groups = 4}), "Conv2d", "'conv'", "4 groups");
  EXPECT_REFUSED(ShapeError, nn::GroupNorm(p, "group", 3, 4), "'group'", "3 groups");
  EXPECT_REFUSED(ShapeError, nn::BatchNorm2d(p, "batch", 4)(zeros({2, 4, 5}), true), "BatchNorm2d", "4 axes");
  const nn::InstanceNorm1d tracking(p, "instance", 4, {.track_running_stats = true});
  EXPECT_REFUSED(Error, tracking(zeros({2, 4, 5})), "whether it is training");
}

}  // namespace
}  // namespace snug::test
