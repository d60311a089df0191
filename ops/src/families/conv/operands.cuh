// What the convolution kernels share. They take the operands as (x, w, y), of which the pass writes one.
//
// The host defines:
//   T, Index          the element type, and a signed integer that holds every offset and count
//   pass
//   X, W, Y           the operands' shapes and strides
//   Down, Across      how the kernel moves along each axis
//   channels_last     whether neighbouring threads should take neighbouring channels instead of positions
//   parts             how many blocks share each sum for the weights. If several, they write to `partial`
// and then includes the kernels.
#pragma once

#include "jit/kernels/prelude.cuh"

enum class Pass { x, w, y };

template <class Index, Index Count, Index Channels, Index Height, Index Width, Index CountStride,
          Index ChannelStride, Index RowStride, Index ColumnStride, int Alignment>
struct Images {
  static constexpr Index count = Count, channels = Channels, height = Height, width = Width;
  static constexpr Index size = count * channels * height * width;
  static constexpr Index column_stride = ColumnStride;
  // The power of two to which the start of every row is aligned, in elements.
  static constexpr Index bits = Alignment | CountStride | ChannelStride | RowStride;
  static constexpr Index row_alignment = bits & -bits;

  static DEVICE Index offset(Index image, Index channel, Index row, Index column) {
    return image * CountStride + channel * ChannelStride + row * RowStride + column * ColumnStride;
  }

  // The offset of the element at a row-major position.
  static DEVICE Index offset(Index position) {
    return offset(position / width / height / channels, position / width / height % channels,
                  position / width % height, position % width);
  }
};

// One axis, along which x has XSize positions and y has YSize.
template <class Index, Index XSize, Index YSize, Index Stride, Index Dilation, Index Padding>
struct Window {
  static constexpr Index stride = Stride, dilation = Dilation, padding = Padding;

  // The position in x that a tap ties to one in y, and the reverse. Negative if there is none.
  static DEVICE Index in_x(Index in_y, Index tap) {
    const Index position = in_y * stride + tap * dilation - padding;
    return position < XSize ? position : -1;
  }
  static DEVICE Index in_y(Index in_x, Index tap) {
    const Index distance = in_x + padding - tap * dilation;
    return distance % stride == 0 && distance / stride < YSize ? distance / stride : -1;
  }
};

// Splits off the fastest-moving coordinate of a flat position.
template <class Index>
DEVICE Index take_digit(Index& position, Index base) {
  using Unsigned = Conditional<sizeof(Index) == 4, u32, u64>;  // Divides faster.
  const Index digit = Unsigned(position) % Unsigned(base);
  position = Unsigned(position) / Unsigned(base);
  return digit;
}
