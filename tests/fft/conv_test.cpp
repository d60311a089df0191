// What fft_conv means, on either path.

#include <snug/snug.h>

#include <cmath>

#include "direct.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

using enum ConvMode;

/// Three transforms, whose error grows with their number of stages.
constexpr Tolerance staged{.roundings = 48};

Tensor on_device(const Tensor& t) { return mirror({t}, default_device())[0]; }

struct FftConv : ModeTest {
  static Tensor convolved(const Tensor& x, const Tensor& k, ConvMode mode, FftConvOptions options = {}) {
    return call([=](const Tensor& a, const Tensor& b) { return fft_conv(a, b, mode, options); }, on_device(x),
                on_device(k));
  }

  static void expect_definition(const Shape& signal, const Shape& kernel, DType dtype, bool cufft) {
    const Tensor x = sample(signal, dtype);
    const Tensor k = sample(kernel, dtype);
    // A valid output may be a single sum whose terms cancel.
    const Tolerance tolerance{staged.roundings, std::sqrt(std::min(x.size(), k.size()))};
    for (const ConvMode mode : {circular, causal, full, same, valid}) {
      if (mode == circular && k.size() > x.size()) continue;
      const Dense expected = direct_convolution(Dense::of(x), Dense::of(k), mode);
      EXPECT_TRUE(close(convolved(x, k, mode, {x.ndim(), cufft}),
                        dtype == c64 ? expected.complex() : expected.real(), tolerance))
          << format_shape(signal) << format_shape(kernel) << " in mode " << static_cast<int>(mode);
    }
  }
};
SNUG_RUN_IN(FftConv, eager_and_captured);

TEST_P(FftConv, ModesOfASmallExample) {
  const Tensor x = tensor_of({1, 2, 3, 4, 5});
  const Tensor k = tensor_of({1, 0, -1, 2});
  EXPECT_TRUE(has_values(convolved(x, k, full), {1, 2, 2, 4, 6, 2, 3, 10}, staged));
  EXPECT_TRUE(has_values(convolved(x, k, same), {2, 2, 4, 6, 2}, staged));
  EXPECT_TRUE(has_values(convolved(x, k, valid), {4, 6}, staged));
  EXPECT_TRUE(has_values(convolved(x, k, causal), {1, 2, 2, 4, 6}, staged));
  EXPECT_TRUE(has_values(convolved(x, k, circular), {3, 5, 12, 4, 6}, staged));
}

TEST_P(FftConv, FollowsTheDefinition) {
  expect_definition({1}, {1}, f32, false);
  expect_definition({131}, {16}, f32, false);
  expect_definition({7}, {19}, f32, false);
}

TEST_P(FftConv, FollowsTheDefinitionOnCufft) {
  expect_definition({1}, {1}, f32, true);
  expect_definition({131}, {16}, f64, true);
  expect_definition({7}, {19}, c64, true);
}

TEST_P(FftConv, FollowsTheDefinitionAlongSeveralAxes) {
  expect_definition({13, 8}, {4, 3}, f32, false);
  expect_definition({5, 1}, {7, 2}, f64, false);
  expect_definition({6, 5, 7}, {3, 1, 4}, f32, false);
}

TEST_P(FftConv, BroadcastsLeadingAxesBothWays) {
  const Tensor x = sample({3, 1, 40});
  const Tensor k = sample({2, 9});
  for (const bool cufft : {false, true}) {
    const Tensor y = convolved(x, k, same, {.cufft = cufft});
    ASSERT_EQ(y.shape(), (Shape{3, 2, 40}));
    for (int64_t row = 0; row < 6; ++row) {
      const Dense expected = direct_convolution(Dense::of(select(squeeze(x), 0, row / 2)),
                                                Dense::of(select(k, 0, row % 2)), same);
      EXPECT_TRUE(close(select(flatten(y, 0, 1), 0, row), expected.real(), staged));
    }
  }
}

TEST_P(FftConv, TakesManyAxesThatDoNotMerge) {
  const auto step = [](const Tensor& x, const Tensor& k) { return fft_conv(x, k, full, {.axes = 2}); };
  EXPECT_TRUE(matches_reference(step, {sample({2, 1, 2, 1, 2, 1, 2, 4, 5}), sample({2, 1, 2, 2, 2, 1, 3, 2})},
                                staged));
}

TEST_P(FftConv, EmptyBatch) {
  EXPECT_EQ(convolved(sample({0, 2, 8}), sample({2, 3}), full).shape(), (Shape{0, 2, 10}));
}

SNUG_SUITE(FftConvPaths, gpu_only);

TEST_P(FftConvPaths, AgreeInEveryDtypeAndUnderAnyWorkspace) {
  for (const DType dtype : {f16, bf16, f32, f64}) {
    const Tensor x = on_device(sample({37, 5, 1500}, dtype));
    const Tensor k = on_device(sample({5, 700}, compute_dtype(dtype)));
    const Tensor expected = fft_conv(x.to(compute_dtype(dtype)), k, causal);
    for (const int64_t limit : {int64_t{0}, 2_MiB, 128_MiB}) {
      Pool pool(device(), {.fft_workspace = limit});
      const auto graph =
          pool.capture([&](const Tensor& t) { return fft_conv(t, k, causal, {.cufft = true}); }, x);
      EXPECT_TRUE(close(graph(x), expected, staged)) << dtype_name(dtype) << " " << limit;
    }
  }
}

SNUG_SUITE(LargeFftConv, gpu_modes);

TEST_P(LargeFftConv, EqualRowsGiveEqualResultsPast32Bits) {
  SNUG_NEEDS_MEMORY(20_GiB);
  const Tensor rows = sample({4, 4096}, bf16);
  const Tensor k = sample({4, 4096});
  const Tensor x = contiguous(broadcast_to(on_device(rows), {140000, 4, 4096}));
  const Tensor expected = fft_conv(rows, k, circular) + 1;
  for (const bool cufft : {false, true}) {
    const auto step = [cufft](const Tensor& signal, const Tensor& kernel) {
      const Tensor y = fft_conv(signal, kernel, circular, {.cufft = cufft});
      return y += 1;
    };
    const Tensor y = call(step, x, on_device(k));
    EXPECT_TRUE(all(y == select(y, 0, 0)).item<bool>());
    // The convolution is rounded to bf16 before the addition, so the sum may be one such step off.
    const Tensor error = abs(select(y, 0, -1).to(Device::cpu()).to(f32) - expected.to(f32));
    EXPECT_TRUE(all(error <= 2 * epsilon(bf16) * (abs(expected.to(f32)) + 1)).item<bool>());
  }
}

TEST(FftConvArguments, DecideTheDtype) {
  const auto dtype = [](DType signal, DType kernel) {
    return fft_conv(empty({8}, signal, Device::meta()), empty({3}, kernel, Device::meta())).dtype();
  };
  EXPECT_EQ(dtype(bf16, f32), bf16);
  EXPECT_EQ(dtype(f32, f64), f32);
  EXPECT_EQ(dtype(u8, i32), f32);
  EXPECT_EQ(dtype(i32, f64), f64);
  EXPECT_EQ(dtype(f16, c64), c64);
}

TEST(FftConvArguments, AreChecked) {
  const auto fails = [](const Shape& signal, const Shape& kernel, ConvMode mode, int64_t axes,
                        const char* why) {
    return throws<ShapeError>(
        [&] { fft_conv(empty(signal, Device::meta()), empty(kernel, Device::meta()), mode, {axes}); },
        {"fft_conv", why});
  };
  EXPECT_TRUE(fails({4}, {5}, circular, 1, "longer"));
  EXPECT_TRUE(fails({4}, {0}, full, 1, "empty"));
  EXPECT_TRUE(fails({}, {3}, full, 1, "needs 1"));
  EXPECT_TRUE(fails({4, 4}, {3}, full, 2, "needs 2"));
  EXPECT_TRUE(fails({4}, {3}, full, 0, "1, 2 or 3"));
  EXPECT_TRUE(fails({4, 2}, {3, 3}, valid, 2, "valid"));
  EXPECT_TRUE(fails({2, 8}, {3, 8}, full, 1, "(3,)"));

  const KernelSpectrum spectrum(empty({3}, Device::meta()), 8);
  EXPECT_TRUE(throws<ShapeError>([&] { fft_conv(empty({9}, Device::meta()), spectrum); }, {"length 8"}));
  EXPECT_TRUE(throws<TypeError>([&] { fft_conv(empty({8}, f64, Device::meta()), spectrum); }, {"f64"}));
  EXPECT_TRUE(throws<TypeError>([] { KernelSpectrum(empty({3}, c64, Device::meta()), 8); }, {"complex"}));
  EXPECT_TRUE(throws<ShapeError>([] { KernelSpectrum(empty({1 << 23}, Device::meta()), 8); }, {"longer"}));
}

}  // namespace
}  // namespace snug::test
