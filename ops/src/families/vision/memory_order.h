#pragma once

#include <snug/tensor.h>

namespace snug::vision {

/// A tensor's axes, from the widest stride to the narrowest.
using Order = std::vector<int64_t>;

/// Whether the channels, at `axis`, are closer in memory than the positions of the axes after it.
bool has_channels_last(const Tensor& x, int64_t axis = 1);

/// Row-major, but with the channels at `axis` last if they are so in `x`.
Order image_order(const Tensor& x, int64_t axis = 1);

/// The inverse of `permute`.
Tensor unpermute(const Tensor& t, const Order& order);

/// A new tensor with no gaps.
Tensor empty_in_order(const Shape& shape, const Order& order, DType dtype, Device device);

}  // namespace snug::vision
