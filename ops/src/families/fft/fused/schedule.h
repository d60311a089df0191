#pragma once

#include <snug/device.h>
#include <snug/dtype.h>

#include <vector>

// How a transform of a power-of-two size is dealt out to stages, threads and blocks.

namespace snug::fourier {

/// Sizes are in real samples.
inline constexpr int64_t smallest_size = 32;
int64_t largest_size(DType real);
/// The largest that no supported GPU has to split.
int64_t largest_unsplit_size(DType real);

/// The work of one block. The names are those of kernels/stockham.cuh.
struct BlockShape {
  DType real;
  std::vector<int> radices;
  int points;
  int per_thread;
  /// The matrix as which a split transform sees its pairs of samples. One that is not split has one row.
  int64_t split_rows;
  int64_t row_length;
  /// How many blocks share a frame.
  int64_t frame_parts;
  int64_t shared_bytes;
  /// What a thread should have so as not to spill.
  int registers;

  int team_size() const { return points / per_thread; }
  int threads() const;
  int teams() const { return threads() / team_size(); }
};

/// Into how many rows a transform is split on `gpu`: 1 if it fits in shared memory.
int64_t choose_split_rows(int64_t size, DType real, const GpuInfo& gpu);

/// For kernels/rows.cuh.
BlockShape row_shape(int64_t size, int64_t split_rows, DType real);
/// For kernels/columns.cuh.
BlockShape column_shape(int64_t size, int64_t split_rows, DType real);

}  // namespace snug::fourier
