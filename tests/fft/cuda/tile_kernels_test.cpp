// The kernels around cuFFT, which the emulator cannot reach through an op.

#include "fft/cuda/tile_kernels.h"

#include <array>
#include <complex>
#include <numeric>
#include <vector>

#include "support/emulator.h"
#include "support/fixtures.h"

namespace snug::fourier {
namespace {

using test::emulated_target;
using Complexes = std::vector<std::complex<float>>;
using Reals = std::vector<float>;

Reals counting(int64_t count) {
  Reals values(count);
  std::iota(values.begin(), values.end(), 1.0F);
  return values;
}

TEST(TileKernels, FillATileFromALaterRowWithZerosAround) {
  // Three rows of two, stored as columns.
  const TiledTensor tensor{.dtype = f32, .rows = {{3}, {1}}, .row = {{2}, {3}}};
  const Reals from = counting(6);
  Reals tile(9, -1);
  TileCopy::into_tile(tensor, {f32, false, {4}}, {1}, 2, {}, emulated_target())
      .enqueue(from.data(), tile.data(), 1, 2, nullptr);
  EXPECT_EQ(tile, (Reals{0, 4, 10, 0, 0, 6, 12, 0, -1}));
}

TEST(TileKernels, TakeTheMiddleOfEachRowOutOfATile) {
  const TiledTensor tensor{.dtype = f32, .rows = {{2}, {4}}, .row = Layout::contiguous({2, 2})};
  const Reals tile = counting(12);
  Reals to(8, -1);
  TileCopy::out_of_tile(tensor, {f32, false, {3, 4}}, {1, 2}, emulated_target())
      .enqueue(tile.data(), to.data(), 1, 1, nullptr);
  EXPECT_EQ(to, (Reals{-1, -1, -1, -1, 7, 8, 11, 12}));
}

TEST(TileKernels, CopyRowsThatTakeSeveralBlocks) {
  const int64_t length = 2 * tile_threads * tile_elements_per_thread + 3;
  const TiledTensor tensor{.dtype = f32, .rows = {{2}, {length}}, .row = {{length}, {1}}};
  const Reals from = counting(2 * length);
  Reals tile(from.size(), -1);
  TileCopy::into_tile(tensor, {f32, false, {length}}, {0}, 1, {}, emulated_target())
      .enqueue(from.data(), tile.data(), 0, 2, nullptr);
  EXPECT_EQ(tile, from);
}

TEST(TileKernels, MakeASpectrumHermitian) {
  const TiledTensor tensor{.dtype = c64, .rows = {{1}, {3}}, .row = {{3}, {1}}};
  const Complexes from = {{1, 2}, {3, 4}, {5, 6}};
  Complexes tile(3);
  TileCopy::into_tile(tensor, {f32, true, {3}}, {0}, 1, {4}, emulated_target())
      .enqueue(from.data(), tile.data(), 0, 1, nullptr);
  EXPECT_EQ(tile, (Complexes{{1, 0}, {3, 4}, {5, 0}}));
}

TEST(TileKernels, MultiplyEachRowByItsChannelsSpectrum) {
  // With two rows to a channel, rows 1 and 2 are of different channels.
  const Complexes spectra = {{0, 1}, {2, 0}, {3, 0}, {0, -1}};
  const auto product = [&](bool correlates) {
    Complexes tile(4, {1, 2});
    TileProduct(f32, 2, 2, correlates, emulated_target()).enqueue(tile.data(), spectra.data(), 1, 2, nullptr);
    return tile;
  };
  EXPECT_EQ(product(false), (Complexes{{-2, 1}, {2, 4}, {3, 6}, {2, -1}}));
  EXPECT_EQ(product(true), (Complexes{{2, -1}, {2, 4}, {3, 6}, {-2, 1}}));
}

TEST(TileKernels, CompileForEachArchitecture) {
  const TiledTensor tensor{.dtype = bf16, .rows = {{2}, {4}}, .row = {{4}, {1}}};
  for (const int sm : test::supported_architectures) {
    const Target target = test::compile_only_target(sm);
    for (const DType real : std::array{f32, f64}) {
      EXPECT_NO_THROW(TileCopy::into_tile(tensor, {real, true, {4}}, {0}, 1, {6}, target));
      EXPECT_NO_THROW(TileCopy::out_of_tile(tensor, {real, false, {4}}, {0}, target));
      EXPECT_NO_THROW(TileProduct(real, 4, 2, false, target));
    }
  }
}

}  // namespace
}  // namespace snug::fourier
