// What the convolution kernels share. A pass reads two of x, w and y, and gives the third to its epilogue.
//
// The host defines:
//   T, Index          the inputs' element type, and a signed integer that holds every offset and count
//   pass
//   channels_last     whether neighbouring threads should take neighbouring channels instead of positions
//   parts             how many blocks share each sum for the weights
//   Parameters        the addresses of the two inputs, the result, the workspace and the epilogue's operands
// and then includes this file. After it come:
//   X, W, Y           the operands' shapes and strides
//   Down, Across      how the kernel moves along each axis
//   Epilogue<N>       for N neighbouring results. `fetch(parameters, point)` loads its other operands, and
//                     `finish(parameters, point, sums)` computes and stores. A kernel fetches for several
//                     points first, as the compiler cannot move a load ahead of a store.
#pragma once

#include "jit/kernels/prelude.cuh"

enum class Pass { x, w, y };
constexpr Pass pass = Pass(pass_number);

using Real = Wide<T>;
using Unsigned = Conditional<sizeof(Index) == 4, u32, u64>;

constexpr Index least(Index a, Index b) { return a < b ? a : b; }
constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index gcd(Index a, Index b) { return b == 0 ? a : gcd(b, a % b); }

struct Point {
  Index image, channel, row, column;
};

// Alignment is in elements.
template <Index Count, Index Channels, Index Height, Index Width, Index CountStride, Index ChannelStride,
          Index RowStride, Index ColumnStride, int Alignment>
struct Images {
  static constexpr Index count = Count, channels = Channels, height = Height, width = Width;
  static constexpr Index size = count * channels * height * width;

  // It wraps around, so that the offsets of points outside may be added up to one inside.
  static DEVICE Index offset(Point at) {
    return Index(Unsigned(at.image) * CountStride + Unsigned(at.channel) * ChannelStride +
                 Unsigned(at.row) * RowStride + Unsigned(at.column) * ColumnStride);
  }

  // The most neighbouring channels, or columns, that one access can move from a multiple of `run`.
  static constexpr int word(bool of_channels, Index run) {
    const Index bits =
        Alignment | run | CountStride | RowStride | (of_channels ? ColumnStride : ChannelStride);
    return (of_channels ? ChannelStride : ColumnStride) == 1 ? bits & -bits : 1;
  }

  // The most that one access can move along a whole image, taken row by row and channel by channel.
  static constexpr int image_word() {
    const bool is_packed = (Width == 1 || ColumnStride == 1) && (Height == 1 || RowStride == Width) &&
                           (Channels == 1 || ChannelStride == Height * Width);
    const Index bits = Alignment | size / count | CountStride;
    return is_packed ? bits & -bits : 1;
  }

  // N neighbours along the axis that `channels_last` names, from a multiple of N.
  static constexpr Index lane_stride = channels_last ? ChannelStride : ColumnStride;

  template <int N, class Element>
  static DEVICE Vec<Element, N> read(const Element* base, Point at, bool is_inside = true) {
    const Element* first = base + offset(at);
    if constexpr (word(channels_last, N) == least(N, 16 / sizeof(Element)))
      return load_if<N>(is_inside, first);
    Vec<Element, N> values;
    UNROLL for (int i = 0; i < N; ++i) values[i] = load_if<1>(is_inside, first + i * lane_stride)[0];
    return values;
  }

  template <int N, class Element>
  static DEVICE void write(Element* base, Point at, const Vec<Element, N>& values) {
    Element* first = base + offset(at);
    if constexpr (word(channels_last, N) == least(N, 16 / sizeof(Element))) return store(first, values);
    UNROLL for (int i = 0; i < N; ++i) first[i * lane_stride] = values[i];
  }
};

// One axis, along which x has XSize positions, y has YSize and w has Taps.
template <Index XSize, Index YSize, Index Taps, Index Stride, Index Dilation, Index Padding>
struct Window {
  static constexpr Index x_size = XSize, y_size = YSize, taps = Taps;
  static constexpr Index stride = Stride, dilation = Dilation, padding = Padding;

  // The position in x that a tap ties to one in y, and the reverse. It is off the axis if there is none.
  static DEVICE Index in_x(Index in_y, Index tap) { return in_y * stride + tap * dilation - padding; }
  static DEVICE Index in_y(Index in_x, Index tap) {
    const Index distance = in_x + padding - tap * dilation;
    return distance % stride == 0 ? distance / stride : -1;
  }
};

DEVICE bool is_on_axis(Index position, Index size) { return Unsigned(position) < Unsigned(size); }

// Splits off the fastest-moving coordinate of a flat position.
DEVICE Index take_digit(Index& position, Index base) {
  const Index digit = Unsigned(position) % Unsigned(base);  // Unsigned numbers divide faster.
  position = Unsigned(position) / Unsigned(base);
  return digit;
}

DEVICE const T* input(const Parameters& parameters, int number) {
  return global_pointer<T>(parameters.slots[number]);
}

template <int N>
DEVICE Vec<Real, N> widened(const Vec<T, N>& values) {
  Vec<Real, N> wide;
  UNROLL for (int i = 0; i < N; ++i) {
    if constexpr (same_type<T, bf16> && N % 2 == 0) {
      wide[i] = widen_from_pair(bit_cast<Vec<u32, N / 2>>(values)[i / 2], i % 2);
    } else {
      wide[i] = widen(values[i]);
    }
  }
  return wide;
}
