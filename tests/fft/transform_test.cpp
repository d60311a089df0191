#include <snug/snug.h>

#include <cmath>

#include "direct.h"
#include "support/fixtures.h"

namespace snug::test {
namespace {

/// A transform's error grows with its number of stages.
constexpr Tolerance staged{.roundings = 32};

Tensor on_device(const Tensor& t) { return mirror({t}, default_device())[0]; }

SNUG_SUITE(Fft, eager_and_captured);

SNUG_SUITE(FftDeathTest, eager_and_captured);

TEST_P(FftDeathTest, TheFirstTransformOfAProcessHasPrimeLength) {
  const auto is_right = [] {
    const Tensor x = sample({3, 131}, c64);
    const Tensor y = call([](const Tensor& t) { return fft(t); }, on_device(x));
    return close(y, direct_transform(Dense::of(x), 1, 131, -1).complex(), staged);
  };
  // This style starts the program anew.
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EXIT(std::_Exit(is_right() ? 0 : 1), testing::ExitedWithCode(0), "");
}

TEST_P(Fft, FollowsTheDefinitionAtAnyLength) {
  for (const int64_t n : {1, 2, 7, 12, 64, 97, 210}) {
    SCOPED_TRACE(n);
    const Tensor x = sample({2, n}, c64);
    const Tensor real_x = sample({3, n});
    const Tensor spectrum = slice(direct_transform(Dense::of(real_x), 1, n, -1).complex(), 1, 0, n / 2 + 1);
    const auto [forward, inverse, half, back] = call(
        [n](const Tensor& z, const Tensor& r, const Tensor& s) {
          return std::tuple{fft(z), ifft(z, {}, -1, FftNorm::forward), rfft(r), irfft(s, n)};
        },
        on_device(x), on_device(real_x), on_device(contiguous(spectrum)));
    EXPECT_TRUE(close(forward, direct_transform(Dense::of(x), 1, n, -1).complex(), staged));
    EXPECT_TRUE(close(inverse, direct_transform(Dense::of(x), 1, n, 1).complex(), staged));
    EXPECT_TRUE(close(half, spectrum, staged));
    EXPECT_TRUE(close(back, real_x, staged));
  }
}

TEST_P(Fft, PadsOrCutsAnyAxes) {
  const Tensor x = sample({5, 3, 9});
  const Tensor y = call([](const Tensor& t) { return fftn(t, {6, 8}, {2, 0}); }, on_device(x));
  EXPECT_TRUE(
      close(y, direct_transform(direct_transform(Dense::of(x), 2, 6, -1), 0, 8, -1).complex(), staged));
}

TEST_P(Fft, TransformsMoreAxesThanCufftTakes) {
  const Tensor x = sample({2, 3, 4, 1, 5});
  Dense expected = Dense::of(x);
  for (int64_t axis = 0; axis < x.ndim(); ++axis)
    expected = direct_transform(expected, axis, x.shape(axis), -1);
  const auto [spectrum, back] = call(
      [](const Tensor& t) {
        return std::tuple{rfftn(t), irfftn(rfftn(t), t.shape())};
      },
      on_device(x));
  EXPECT_TRUE(close(spectrum, slice(expected.complex(), -1, 0, 3), staged));
  EXPECT_TRUE(close(back, x, staged));
}

TEST_P(Fft, ScalesAsTheNormSays) {
  const Tensor x = tensor_of({1, 1, 1, 1});
  const auto first_bin = [&](auto transform) { return real(select(call(transform, x), 0, 0)); };
  EXPECT_TRUE(has_values(first_bin([](const Tensor& t) { return fft(t); }), {4}));
  EXPECT_TRUE(has_values(first_bin([](const Tensor& t) { return ifft(t); }), {1}));
  EXPECT_TRUE(has_values(first_bin([](const Tensor& t) { return fft(t, {}, -1, FftNorm::ortho); }), {2}));
  EXPECT_TRUE(has_values(first_bin([](const Tensor& t) { return ifft(t, {}, -1, FftNorm::ortho); }), {2}));
  EXPECT_TRUE(has_values(first_bin([](const Tensor& t) { return rfft(t, {}, -1, FftNorm::forward); }), {1}));
}

TEST_P(Fft, InverseRealIgnoresWhatNoRealSignalHasAndKeepsItsInput) {
  const Tensor spectrum =
      on_device(from_vector<std::complex<float>>({{4, 9}, {0, 2}, {8, -7}}, {3}, Device::cpu()));
  EXPECT_TRUE(has_values(call([](const Tensor& t) { return irfft(t); }, spectrum), {3, -2, 3, 0}, staged));
  const auto step = [](const Tensor& t) {
    return std::tuple{irfft(t), irfft(t, 1024), irfftn(t, {6, 16}), irfftn(t, {3, 8, 11})};
  };
  EXPECT_TRUE(matches_reference(step, {sample({4, 5, 9}, c64)}, staged));
}

TEST_P(Fft, HalfPrecisionCubeStaysFinite) {
  const Tensor y =
      call([](const Tensor& t) { return fftn(t, {}, {}, FftNorm::forward); }, ones({64, 64, 64}, f16));
  EXPECT_TRUE(has_values(sum(abs(y)), {1}));
  EXPECT_TRUE(has_values(real(select(flatten(y), 0, 0)), {1}));
}

TEST_P(Fft, TakesAnyViewAndDtype) {
  const auto step = [](const Tensor& t) {
    const Tensor odd_start = reshape(slice(flatten(t), 0, 1, 65), {2, 32});
    return std::tuple{rfft(odd_start), fft(flip(t, -1)), rfft(t, {}, 0), fft(broadcast_to(t, {2, 6, 20}))};
  };
  for (const DType dtype : {f32, bf16, f64, i32}) {
    EXPECT_TRUE(matches_reference(step, {sample({6, 20}, dtype, {-4, 4})}, staged)) << dtype_name(dtype);
  }
}

TEST_P(Fft, TakesLongPrimeLengths) {
  const auto step = [](const Tensor& t) { return std::tuple{fft(t), irfft(rfft(t), t.shape(-1))}; };
  EXPECT_TRUE(matches_reference(step, {sample({2, 65537})}, {.roundings = 64}));
}

TEST_P(Fft, EmptyBatchAndEmptyAxis) {
  EXPECT_EQ(call([](const Tensor& t) { return rfft(t); }, empty({0, 8})).shape(), (Shape{0, 5}));
  EXPECT_TRUE(equal(call([](const Tensor& t) { return fft(t, 3); }, empty({2, 0})), zeros({2, 3}, c64)));
}

SNUG_SUITE(FftTiles, gpu_only);

TEST_P(FftTiles, SmallWorkspaceGivesTheSameResult) {
  const Tensor x = on_device(sample({1001, 301}, f16));
  Pool pool(device(), {.fft_workspace = 256_KiB});
  const auto graph = pool.capture([](const Tensor& t) { return rfft(t); }, x);
  EXPECT_LE(graph.plan().arena, 256_KiB);
  EXPECT_TRUE(close(graph(x), rfft(x.to(Device::cpu())), staged));
}

/// The driver counts other processes' memory too, so this runs with the tests that need the card to
/// themselves.
SNUG_SUITE(LargeFftPlans, gpu_modes);

TEST_P(LargeFftPlans, AThousandLengthsKeepMemoryBounded) {
  SNUG_NEEDS_MEMORY(1_GiB);
  const Tensor x = ones({2, 1000});
  int64_t used_early = 0;
  for (int64_t n = 1; n <= 1000; ++n) {
    const Tensor spectrum = call([n](const Tensor& t) { return rfft(t, n); }, x).to(Device::cpu());
    ASSERT_NEAR(real(select(select(spectrum, 0, 1), 0, 0)).item<double>(), n, 1e-5 * n);
    if (n == 100) used_early = memory_stats().driver_used;
  }
  EXPECT_LT(memory_stats().driver_used - used_early, 64_MiB);
}

TEST(FftArguments, AreChecked) {
  const Tensor x = empty({2, 4}, Device::meta());
  EXPECT_TRUE(throws<ShapeError>([&] { fft(x, 0); }, {"fft", "at least 1"}));
  EXPECT_TRUE(throws<ShapeError>([&] { ifft(x, {}, 2); }, {"ifft"}));
  EXPECT_TRUE(throws<ShapeError>([&] { irfft(empty({1}, c64, Device::meta())); }, {"irfft", "at least 1"}));
  EXPECT_TRUE(throws<ShapeError>([&] { fftn(x, {4}, {0, 1}); }, {"1 sizes", "2 axes"}));
  EXPECT_TRUE(throws<ShapeError>([&] { fftn(empty({}, Device::meta())); }, {"no axis"}));
  EXPECT_TRUE(throws<ShapeError>([&] { fft(x, int64_t{1} << 62); }));
  EXPECT_TRUE(throws<TypeError>([&] { rfft(fft(x)); }, {"complex"}));
}

}  // namespace
}  // namespace snug::test
