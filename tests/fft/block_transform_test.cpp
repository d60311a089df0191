// Our own kernel for transforms that fit in shared memory.

#include <snug/snug.h>

#include <algorithm>

#include "support/emulator.h"
#include "support/fixtures.h"
#include "support/optimized.h"

namespace snug::test {
namespace {

using List = std::vector<Tensor>;

constexpr Tolerance staged{.roundings = 32};

/// Enough rows of a transform of `size` for the kernel to be chosen, and some for a last tile.
int64_t rows_for(int64_t size) { return (1 << 16) / (size / 2 + 1) + 3; }

class BlockTransform : public ModeTest {
 protected:
  template <class Step>
  static testing::AssertionResult is_right(Step step, const Tensor& x) {
    for (const PlannedKernel& kernel : plan(step, x).kernels) {
      if (kernel.implementation == "cuFFT") return testing::AssertionFailure() << "it runs on cuFFT";
    }
    return matches_reference(step, {x}, staged) << " for " << format_shape(x.shape());
  }
};
SNUG_RUN_IN(BlockTransform, kernel_modes);

TEST_P(BlockTransform, TakesEveryRadix) {
  for (const int64_t size : {2, 3, 64, 143, 512, 1680, 4096})
    EXPECT_TRUE(is_right([](const Tensor& x) { return fft(x); }, sample({rows_for(size), size}, c64)));
  EXPECT_TRUE(is_right([](const Tensor& x) { return ifft(x); }, sample({rows_for(360), 360}, c64)));
}

TEST_P(BlockTransform, HalvesEvenRealRows) {
  for (const int64_t size : {2, 4, 15, 400, 2048}) {
    EXPECT_TRUE(is_right([](const Tensor& x) { return rfft(x, {}, -1, FftNorm::ortho); },
                         sample({rows_for(size), size}, bf16)));
    EXPECT_TRUE(is_right([size](const Tensor& x) { return irfft(x, size); },
                         sample({rows_for(size), size / 2 + 1}, c64)));
  }
}

TEST_P(BlockTransform, PadsAndCuts) {
  for (const int64_t given : {37, 38, 101}) {
    const auto step = [](const Tensor& x) { return std::tuple{rfft(x, 96), irfft(x, 96)}; };
    EXPECT_TRUE(is_right(step, slice(sample({rows_for(96), given + 1}), 1, 1, {})));
  }
}

TEST_P(BlockTransform, TakesSeveralAxesOneAtATime) {
  const auto both_ways = [](const Tensor& x) { return std::tuple{rfftn(x), irfftn(x), ifft(x, {}, 0)}; };
  EXPECT_TRUE(is_right(both_ways, sample({1024, 10, 13})));
}

TEST(BlockTransformFusion, FramingTheWindowAndThePowerRunInsideIt) {
  List in = {sample({3, 20000}, bf16), sample({400})};
  const detail::FlatStep step = [](List& given) {
    const Tensor spectrum = nn::stft(given[0], 400, {.hop_length = 160, .window = given[1], .center = false});
    return List{square(real(spectrum)) + square(imag(spectrum))};
  };
  ASSERT_EQ(kernels_of(step, in).size(), 1) << testing::PrintToString(kernels_of(step, in));
  const detail::FlatStep emulated = fused(step, in);
  const Tensor expected = step(in)[0];
  const EmulatedGpu gpu(75);
  EXPECT_TRUE(close(emulated(in)[0], expected, staged));
}

TEST(BlockTransformOnAnyCard, Compiles) {
  SNUG_NEEDS_NVRTC();
  EXPECT_EQ(compile_kernels([] { irfft(rfft(empty({1000, 400}, Device::meta()))); }, {75, 90}), 4);
}

}  // namespace
}  // namespace snug::test
