#pragma once

#include "fft/kernels/arguments.cuh"
#include "fft/library.h"
#include "jit/module.h"

namespace snug::fourier {

/// One tensor's part in a tile: its rows in the order in which they are numbered, and the axes of a row.
struct TiledTensor {
  DType dtype;
  Layout rows;
  Layout row;
};

/// The dense rows on which cuFFT works.
struct TileRows {
  DType real;
  bool is_complex;
  Shape sizes;
};

/// Copies rows between a tensor and a tile.
class TileCopy {
 public:
  /// Puts the tensor's first element at `origin` of the tile's row, with zeros around it, and scales. If
  /// `hermitian_sizes` are given, the tile is made a valid spectrum of real rows of those sizes.
  static TileCopy into_tile(const TiledTensor& tensor, const TileRows& tile, const Shape& origin,
                            double scale, const Shape& hermitian_sizes, const Target& target);
  /// Takes the elements from `origin` on.
  static TileCopy out_of_tile(const TiledTensor& tensor, const TileRows& tile, const Shape& origin,
                              const Target& target);

  /// The tile starts at row `first`.
  void enqueue(const void* from, void* to, int64_t first, int64_t rows, NativeStream stream) const;

 private:
  TileCopy(const TiledTensor& tensor, const TileRows& tile, bool fills_tile);
  void finish(const std::string& from_type, const std::string& to_type, bool hermitian, DType real,
              const Target& target);

  std::shared_ptr<const jit::Kernel> kernel_;
  CopyShape shape_{};
  bool fills_tile_;
  int64_t row_elements_;
  int64_t lines_per_row_ = 1;
};

/// Multiplies the rows of a tile by their channels' spectra.
class TileProduct {
 public:
  TileProduct(DType real, int64_t bins, int64_t batch, bool correlates, const Target& target);

  /// `spectra` starts at the channel of row `first`.
  void enqueue(void* tile, const void* spectra, int64_t first, int64_t rows, NativeStream stream) const;

 private:
  std::shared_ptr<const jit::Kernel> kernel_;
  int64_t bins_;
  int64_t batch_;
  bool correlates_;
};

}  // namespace snug::fourier
