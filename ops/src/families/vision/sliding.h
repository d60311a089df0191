#pragma once

#include "index/mapped_loop.h"
#include "vision/checks.h"
#include "vision/memory_order.h"

// Windows that slide over some axes of a tensor, for pooling, unfolding and framing. A tensor of windows has
// the same axes, of which those count the windows, and then an axis of taps for each of them.

namespace snug::vision {

/// Tap `t` of window `w` is at position `w * stride + t * dilation - padding` of `axis`.
struct Slide {
  int64_t axis;
  int64_t taps;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  int64_t windows = 0;
};
/// In the order of their axes.
using Slides = std::vector<Slide>;

struct SlideOptions {
  nn::PerAxis<> kernel_size, stride, padding, dilation;
  bool ceil_mode = false;
};

/// Over the last `rank` axes of `shape`, with as many windows as fit between padding on both sides.
Slides checked_slides(const Checks& checks, const Shape& shape, int64_t rank, const SlideOptions& options);

/// The shape of the windows of a tensor.
Shape windows_shape(Shape shape, const Slides& slides);
/// Where a loop of that shape reads the tensor.
std::vector<indexing::Coordinate> tap_coordinates(int64_t rank, const Slides& slides);

/// A copy of the windows of `x`, with zeros outside it.
Tensor copy_windows(const Tensor& x, const Slides& slides, const Order& order);

/// The transpose of `copy_windows`: each element of a result of `spec` is the sum of the taps that lie on it.
/// With `chosen`, which has the row-major number of a tap for each window, the other taps do not count.
Tensor overlap_add(const Tensor& windows, const Slides& slides, const Spec& spec, const Order& order,
                   const Tensor& chosen = {});

}  // namespace snug::vision
