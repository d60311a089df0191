#pragma once

#include "fft/convolution.h"
#include "fft/transform.h"

// The general path: cuFFT, on tiles of rows that are small enough to stay in L2 from one kernel to the next.
//
// Ops on this path have no cache key. An eager launch that was kept would keep its plan, and with it device
// memory that only the plan cache should decide on.

namespace snug::fourier {

class LibraryTransform {
 public:
  LibraryTransform(Transform transform, const Operands& operands);

  int64_t workspace(int64_t limit) const;
  std::unique_ptr<Launch> prepare(const Target& target) const;

 private:
  class Tiles;

  Transform transform_;
  Tensor input_;
  Tensor output_;
  int64_t rows_;
  /// The bytes of a row in the tile before and after cuFFT; 0 where it can use the tensor itself.
  int64_t input_bytes_ = 0;
  int64_t output_bytes_ = 0;
};

class LibraryConvolution {
 public:
  LibraryConvolution(Convolution convolution, ConvOperands operands);

  int64_t workspace(int64_t limit) const;
  std::unique_ptr<Launch> prepare(const Target& target) const;

 private:
  class Tiles;

  Convolution convolution_;
  ConvOperands operands_;
  RowOrder order_;
  /// The padded transform, and the bytes of one row before and after it.
  Transform transform_;
  int64_t sample_bytes_;
  int64_t bin_bytes_;
};

/// Each buffer of a tile starts at a multiple of this.
inline constexpr int64_t tile_alignment = 256;
/// What a workspace holds beyond its rows: the buffers' alignment, and the fixed part of cuFFT's needs.
inline constexpr int64_t tile_slack = 64_KiB;

}  // namespace snug::fourier
