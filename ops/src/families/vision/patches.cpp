// Ops that trade positions for channels.

#include <snug/views.h>
#include <snug/vision.h>

#include "vision/sliding.h"

namespace snug::nn {
namespace {

/// The windows of images of `rank` axes lie with their taps before their positions.
vision::Order column_order(int64_t rank) {
  vision::Order order = Axes().resolve(rank - 2, {});
  order.insert(order.end(), {rank, rank + 1, rank - 2, rank - 1});
  return order;
}

}  // namespace

Tensor unfold(const Arg& x, const PerAxis<>& kernel_size, const UnfoldOptions& options) {
  const vision::Checks checks("unfold", x);
  checks.require_floats(x, "it");
  checks.require_images(x, 2);
  const vision::Slides slides = vision::checked_slides(
      checks, x.shape(), 2, {kernel_size, options.stride, options.padding, options.dilation});
  const vision::Order order = column_order(x.ndim());
  return flatten(flatten(permute(vision::copy_windows(x, slides, order), order), -2), -4, -2);
}

Tensor fold(const Arg& x, const PerAxis<>& output_size, const PerAxis<>& kernel_size,
            const UnfoldOptions& options) {
  const vision::Checks checks("fold", x);
  checks.require_floats(x, "it");
  checks.require_images(x, 1);
  Shape shape = checks.per_axis(output_size, 2, "output_size", 1);
  shape.insert(shape.begin(), x.shape().begin(), x.shape().end() - 1);
  const vision::Slides slides = vision::checked_slides(
      checks, shape, 2, {kernel_size, options.stride, options.padding, options.dilation});
  const vision::Slide &down = slides[0], &across = slides[1];
  const int64_t taps = checked_mul(down.taps, across.taps);
  checks.require(x.shape(-2) % taps == 0, "its rows are not a multiple of the kernel's {} elements", taps);
  checks.require(x.shape(-1) == checked_mul(down.windows, across.windows),
                 "it must have a column for each of {} x {} windows", down.windows, across.windows);

  const int64_t channels = shape[x.ndim() - 2] /= taps;
  const Tensor columns =
      unflatten(unflatten(x, -2, {channels, down.taps, across.taps}), -1, {down.windows, across.windows});
  const int64_t rank = std::ssize(shape);
  return contiguous(vision::overlap_add(vision::unpermute(columns, column_order(rank)), slides,
                                        {shape, x.dtype()}, Axes().resolve(rank, {})));
}

Tensor pixel_shuffle(const Arg& x, int64_t factor) {
  const vision::Checks checks("pixel_shuffle", x);
  checks.require(x.ndim() >= 3, "it must have 3 axes or more");
  checks.require(factor >= 1, "the factor ({}) must be at least 1", factor);
  const int64_t block = checked_mul(factor, factor), axis = x.ndim() - 3;
  checks.require(x.shape(axis) % block == 0, "its channels are not a multiple of {}", block);

  Shape shape = x.shape();
  shape[axis] /= block;
  for (const int64_t spatial : {axis + 1, axis + 2}) shape[spatial] = checked_mul(shape[spatial], factor);
  // (channels, height, factor, width, factor), which is copied in the order of the result's memory.
  const Tensor blocks = moveaxis(moveaxis(unflatten(x, axis, {shape[axis], factor, factor}), -3, -1), -4, -3);
  if (!vision::has_channels_last(x, axis)) return reshape(clone(blocks), shape);
  return moveaxis(flatten(flatten(clone(moveaxis(blocks, axis, -1)), -3, -2), -4, -3), -1, axis);
}

}  // namespace snug::nn
