// A pass as one matrix product for each group. No matrix of patches is ever stored.
//
//   pass   rows                  columns    K
//   y      image, position in y  outputs    tap, channel
//   x      image, position in x  channels   tap, output
//   w      tap, channel          outputs    image, position in y
//
// With a stride, x's pass is a product for each phase of the positions, over the taps that reach that phase.
#pragma once

#include "conv/weight_sums.cuh"

constexpr Index groups = X::channels / W::channels;
constexpr Index group_outputs = W::count / groups;
constexpr bool backwards = pass == Pass::x;

// One axis of a block's product.
template <class Axis>
struct Phase {
  static constexpr Index common = gcd(Axis::stride, Axis::dilation);
  static constexpr Index tap_step = backwards ? Axis::stride / common : 1;
  static constexpr Index count = backwards ? least(Axis::stride, Axis::x_size) : 1;
  static constexpr Index positions = backwards ? ceil_div(Axis::x_size, Axis::stride) : Axis::y_size;
  static constexpr Index taps = ceil_div(Axis::taps, tap_step);
  static constexpr bool stays_inside =
      !backwards && Axis::padding == 0 &&
      (positions - 1) * Axis::stride + (taps - 1) * Axis::dilation < Axis::x_size;

  Index phase, first_tap = 0;

  DEVICE explicit Phase(Index number) : phase(number) {
    if (!backwards) return;
    first_tap = Axis::taps;
    for (Index tap = 0; tap < least(tap_step, Axis::taps); ++tap) {
      if ((phase + Axis::padding - tap * Axis::dilation) % Axis::stride == 0) first_tap = tap;
    }
  }

  // The windows are read at `start(position) + reach(tap)`.
  DEVICE Index start(Index position) const {
    return backwards ? position + (phase + Axis::padding - first_tap * Axis::dilation) / Axis::stride
                     : Axis::in_x(position, 0);
  }
  static DEVICE Index reach(Index tap) {
    return tap * (backwards ? -(Axis::dilation / common) : Axis::dilation);
  }
  // These may be past the end.
  DEVICE Index in_weights(Index tap) const { return first_tap + tap * tap_step; }
  DEVICE Index in_result(Index position) const {
    return backwards ? position * Axis::stride + phase : position;
  }
};

// An element of a matrix is at the sum of its row's place and its column's.
struct alignas(16) Place {
  Index offset, row = 0, column = 0;
};
// The `row` of a place past the end of K, which no sum brings back inside.
constexpr Index nowhere = -largest_signed<Index> - 1;

using Windowed = Conditional<backwards, Y, X>;
using Result = Conditional<backwards, X, Y>;
using DownPhase = Phase<Down>;
using AcrossPhase = Phase<Across>;

constexpr Index window_channels = backwards ? group_outputs : W::channels;
constexpr Index window_size = window_channels * DownPhase::taps * AcrossPhase::taps;
constexpr Index pixels = X::count * DownPhase::positions * AcrossPhase::positions;
constexpr Index rows = pass == Pass::w ? window_size : pixels;
constexpr Index columns = backwards ? W::channels : group_outputs;
constexpr Index k_size = pass == Pass::w ? pixels : window_size;

// For each matrix, whether K is the axis that is closer in memory, and the elements that one load can move.
constexpr bool left_along_k = gathers_channels != (pass == Pass::w);
constexpr bool right_along_k = pass == Pass::y || !channels_last;
constexpr int left_word = gathers_channels ? Windowed::word(true, window_channels) : 1;
// With channels first, the forward pass's K runs through a filter in the order of memory.
constexpr int packed_taps_word = pass == Pass::y ? W::image_word() : 1;
constexpr int right_word = pass == Pass::w ? Y::word(channels_last, channels_last ? group_outputs : Y::width)
                           : channels_last ? W::word(true, W::channels)
                                           : packed_taps_word;

struct Product {
  AcrossPhase across;
  DownPhase down;
  Index group;

  static DEVICE Point pixel_at(Index index) {
    const Index column = take_digit(index, AcrossPhase::positions),
                row = take_digit(index, DownPhase::positions);
    return {index, 0, row, column};
  }
  static DEVICE Point tap_of(Index index) {
    return tap_at(index, window_channels, DownPhase::taps, AcrossPhase::taps);
  }

  DEVICE Place window_start(Index index) const {
    const Point pixel = pixel_at(index);
    const Point at{pixel.image, group * window_channels, down.start(pixel.row), across.start(pixel.column)};
    return {Windowed::offset(at), at.row, at.column};
  }
  DEVICE Place in_window(Index index) const {
    const Point tap = tap_of(index);
    const Point at{0, tap.channel, down.reach(tap.row), across.reach(tap.column)};
    return {Windowed::offset(at), at.row, at.column};
  }

  // Rows and columns past the end repeat the last `word`, and their sums are dropped.
  DEVICE Place left_row(Index row) const {
    if (row >= rows) row = rows - (left_along_k ? 1 : left_word);
    return pass == Pass::w ? in_window(row) : window_start(row);
  }
  DEVICE Place right_column(Index column) const {
    if (column >= columns) column = columns - (right_along_k ? 1 : right_word);
    if (pass == Pass::w) return {Y::offset({0, group * columns + column, 0, 0})};
    return {W::offset(backwards ? Point{group * group_outputs, column, 0, 0}
                                : Point{group * columns + column, 0, 0, 0})};
  }
  DEVICE void places_of_k(Index k, Place& left, Place& right) const {
    bool exists = k < k_size;
    if (!exists) k = 0;
    if (pass == Pass::w) {
      left = window_start(k);
      right = {Y::offset(pixel_at(k))};
    } else {
      const Point tap = tap_of(k);
      const Index row = down.in_weights(tap.row), column = across.in_weights(tap.column);
      exists &= !backwards || (row < W::height && column < W::width);
      left = in_window(k);
      right = {W::offset({backwards ? tap.channel : 0, backwards ? 0 : tap.channel, row, column})};
    }
    if (!exists) left.row = right.row = nowhere;
  }

  // For the passes of y and x. Its image is negative if there is none.
  DEVICE Point in_result(Index row, Index column) const {
    const Point pixel = pixel_at(row);
    Point at{pixel.image, group * columns + column, down.in_result(pixel.row),
             across.in_result(pixel.column)};
    if (row >= rows || column >= columns || (backwards && (at.row >= X::height || at.column >= X::width)))
      at.image = -1;
    return at;
  }
};

// How many neighbours in the result, from a multiple of that, are neighbours in the product.
constexpr int result_run = gcd(channels_last                       ? columns
                               : !backwards || Across::stride == 1 ? Result::width
                                                                   : 1,
                               8);
