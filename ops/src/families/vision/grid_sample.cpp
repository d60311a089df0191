// The grid gives each point a few pixels and their weights, in ordinary ops that have its gradient. One loop
// then sums those pixels in every channel.

#include <snug/create.h>
#include <snug/index.h>
#include <snug/pointwise.h>
#include <snug/reduce.h>
#include <snug/views.h>
#include <snug/vision.h>

#include "core/tracer.h"
#include "operand_dtypes.h"
#include "reduce/row_math.h"
#include "vision/checks.h"
#include "vision/filters.h"
#include "vision/memory_order.h"

namespace snug::nn {
namespace {

/// Each is (taps, batch, 1, points). A tap outside the image has a weight of 0, and a pixel inside it.
struct Taps {
  Tensor pixels;
  Tensor weights;
};

/// Where the padding takes a position, in pixels.
Tensor padded(Tensor position, int64_t size, const GridSampleOptions& options) {
  if (options.padding_mode == GridPadding::zeros) return position;
  const double low = options.align_corners ? 0 : -0.5;
  const int64_t span = options.align_corners ? size - 1 : size;
  if (options.padding_mode == GridPadding::reflection && span > 0) {
    const Tensor turned = remainder(where(position < low, low - position, position - low), 2 * span);
    position = where(turned < span, turned, 2 * span - turned) + low;
  }
  // Unlike `clip`, this passes no gradient at the edges themselves.
  return where(position > 0, where(position < size - 1, position, size - 1), 0);
}

/// Along one axis, for coordinates from -1 to 1.
Taps taps_along(const Tensor& coordinate, int64_t size, const GridSampleOptions& options, DType index) {
  const Tensor given =
      options.align_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  const auto offsets = [&](int64_t first, int64_t end) {
    return reshape(arange(first, end, 1, i32, given.device()), {-1, 1, 1, 1}).to(given.dtype());
  };
  Tensor pixels, weights;
  if (options.mode == Interpolation::bicubic) {
    const Tensor whole = floor(given), offset = offsets(-1, 3);
    pixels = padded(whole + offset, size, options);
    weights = vision::cubic(given - whole - offset);
  } else if (const Tensor position = padded(given, size, options); options.mode == Interpolation::nearest) {
    pixels = expand_dims(round(position), 0);
    weights = ones({}, given.dtype(), given.device());
  } else {
    const Tensor whole = floor(position), offset = offsets(0, 2), fraction = position - whole;
    pixels = whole + offset;
    weights = where(offset, fraction, 1 - fraction);
  }
  return {clip(pixels.to(index), 0, size - 1), where((pixels >= 0) & (pixels < size), weights, 0)};
}

/// Every tap of `outer` with every tap of `inner`, whose axis has `size` pixels.
Taps crossed(const Taps& outer, const Taps& inner, int64_t size) {
  return {flatten(expand_dims(outer.pixels, 1) * size + inner.pixels, 0, 1),
          flatten(expand_dims(outer.weights, 1) * inner.weights, 0, 1)};
}

/// A tap at a time, so that only one tap's share of the gradient is stored.
Tensor image_gradient(const Tensor& images, const Taps& taps, const Tensor& grad, bool channels_last) {
  const int64_t batch = images.shape(0), channels = images.shape(1), size = images.shape(2);
  const vision::Order order = channels_last ? vision::Order{0, 2, 1} : vision::Order{1, 0, 2};
  const Tensor sums = zeros(channels_last ? Shape{batch, size, channels} : Shape{channels, batch, size},
                            taps.weights.dtype(), grad.device());
  const int64_t axis = channels_last ? 0 : 1;
  const Tensor starts = expand_dims(arange(batch, grad.device()) * size, 1);
  for (int64_t tap = 0; tap < taps.pixels.shape(0); ++tap) {
    const Tensor share = detail::widened(permute(grad, order)) * permute(select(taps.weights, 0, tap), order);
    scatter_add(flatten(sums, axis, axis + 1), starts + squeeze(select(taps.pixels, 0, tap), 1), share, axis);
  }
  return channels_last ? vision::unpermute(sums.to(images.dtype()), order) : vision::unpermute(sums, order);
}

/// `images` is (batch, channels, pixels), and the result (batch, channels, points).
Tensor sum_of_taps(const Tensor& images, const Taps& taps, bool channels_last) {
  const vision::Order order = channels_last ? vision::Order{0, 2, 1} : vision::Order{0, 1, 2};
  const auto forward = [&] {
    const Shape shape = {images.shape(0), images.shape(1), taps.pixels.shape(-1)};
    Tensor result = vision::empty_in_order(shape, order, images.dtype(), images.device());
    loop::Builder loop("grid_sample", shape, images.device());
    const auto term = [&](int64_t tap) {
      const loop::Value weight = loop.load(select(taps.weights, 0, tap));
      const loop::Value pixel =
          loop.gather(expand_dims(images, 2), loop.load(select(taps.pixels, 0, tap)), false).widened();
      // What is outside is zero, even beside a NaN.
      return weight * choose(weight, pixel, pixel.constant(0));
    };
    loop::Value total = term(0);
    for (int64_t tap = 1; tap < taps.pixels.shape(0); ++tap) total = total + term(tap);
    loop.store(result, total);
    loop.run();
    return result;
  };
  return detail::differentiable(
      {images, taps.pixels, taps.weights}, forward, [channels_last](const Backward& b) {
        std::vector<Tensor> grads(3);
        if (b.wanted[0])
          grads[0] = image_gradient(b.inputs[0], {b.inputs[1], b.inputs[2]}, b.grads[0], channels_last);
        if (!b.wanted[2]) return grads;
        const int64_t channels = channels_last ? -1 : -2;
        const auto stored = [&](const Tensor& t) { return moveaxis(t, -2, channels); };
        const Tensor pixels = take_along_axis(stored(expand_dims(b.inputs[0], 0)), stored(b.inputs[1]),
                                              channels_last ? -2 : -1);
        grads[2] = expand_dims(sum(detail::widened(pixels) * stored(b.grads[0]), channels), -2);
        return grads;
      });
}

}  // namespace

Tensor grid_sample(const Arg& x, const Tensor& grid, const GridSampleOptions& options) {
  const vision::Checks checks("grid_sample", fmt::format("x is {} and the grid {}", format_shape(x.shape()),
                                                         format_shape(grid.shape())));
  checks.require_floats(x, "x");
  checks.require_floats(grid, "the grid");
  const int64_t rank = x.ndim() - 2;
  checks.require((rank == 2 || rank == 3) && grid.ndim() == x.ndim(), "both must have 4 axes, or both 5");
  checks.require(grid.shape(0) == x.shape(0), "their batches differ");
  checks.require(grid.shape(-1) == rank, "the grid must end in {} coordinates", rank);
  const Tensor images = flatten(x, 2);
  checks.require(images.shape(2) > 0, "the images must not be empty");
  checks.require<Error>(options.mode == Interpolation::nearest || options.mode == Interpolation::bilinear ||
                            (options.mode == Interpolation::bicubic && rank == 2),
                        "the mode must be nearest, bilinear, or for images bicubic");
  common_device(std::array<Tensor, 2>{x, grid}, checks.op());

  const Tensor points = expand_dims(flatten(grid, 1, -2), 1);
  Taps taps;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Tensor coordinate = select(points, -1, rank - 1 - axis).to(compute_dtype(x.dtype()));
    const Taps along =
        taps_along(coordinate, x.shape(2 + axis), options, images.shape(2) <= INT32_MAX ? i32 : i64);
    taps = axis == 0 ? along : crossed(taps, along, x.shape(2 + axis));
  }
  return unflatten(sum_of_taps(images, taps, vision::has_channels_last(x)), 2,
                   {grid.shape().begin() + 1, grid.shape().end() - 1});
}

}  // namespace snug::nn
