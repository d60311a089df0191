// What the host passes to the FFT kernels. Both sides include it.
#pragma once

namespace snug::fourier {

inline constexpr int most_operands = 12;

// For each operand, inputs first: its address, or its value if it is an immediate.
struct Arguments {
  unsigned long long slots[most_operands];
};

// The frames that a launch covers, and how many of them a block takes.
struct Share {
  long long first, count, per_block;
};

inline constexpr int tile_threads = 256;
inline constexpr int tile_elements_per_thread = 8;
// The most axes that the copy into a tile can walk, after merging those that it can.
inline constexpr int most_copy_axes = 8;

// Positions from `begin` to `end` are read, and the others up to `size` are zero. `from` and `to` are
// strides. `period` is the transform's size, where the axis has to be mirrored.
struct CopyAxis {
  long long size, begin, end, from, to, period;
};

struct CopyShape {
  CopyAxis axes[most_copy_axes];
  long long from, to;
  long long first_line, lines;
  double scale;
  int rank, lane_bits;
};

}  // namespace snug::fourier
