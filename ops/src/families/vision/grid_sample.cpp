// The grid gives each point a few pixels and their weights, in ordinary ops that have its gradient. One loop
// then sums those pixels in every channel.

#include <snug/create.h>
#include <snug/index.h>
#include <snug/pointwise.h>
#include <snug/reduce.h>
#include <snug/views.h>
#include <snug/vision.h>

#include <algorithm>
#include <utility>

#include "core/tracer.h"
#include "index/mapped_loop.h"
#include "operand_dtypes.h"
#include "reduce/row_math.h"
#include "vision/checks.h"
#include "vision/filters.h"
#include "vision/memory_order.h"

namespace snug::nn {
namespace {

using loop::Value;
using Tensors = std::vector<Tensor>;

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

/// Appends a pixel and a weight for each tap along one axis, for coordinates from -1 to 1. A tap outside the
/// image has a weight of 0, and a pixel inside it.
void add_taps(Tensors& operands, const Tensor& coordinate, int64_t size, int64_t stride, DType index,
              const GridSampleOptions& options) {
  const auto add = [&](const Tensor& pixel, const Operand& weight) {
    operands.push_back(clip(pixel.to(index), 0, size - 1) * stride);
    operands.push_back(where((pixel >= 0) & (pixel < size), weight, 0).to(coordinate.dtype()));
  };
  const Tensor given =
      options.align_corners ? (coordinate + 1) * 0.5 * (size - 1) : ((coordinate + 1) * size - 1) * 0.5;
  if (options.mode == Interpolation::nearest) return add(round(padded(given, size, options)), 1);
  const Tensor position = options.mode == Interpolation::bicubic ? given : padded(given, size, options);
  const Tensor whole = floor(position), fraction = position - whole;
  if (options.mode == Interpolation::bicubic) {
    for (const int tap : {-1, 0, 1, 2})
      add(padded(whole + tap, size, options), vision::cubic(fraction - tap));
  } else {
    add(whole, 1 - fraction);
    add(whole + 1, fraction);
  }
}

/// The operands are the images, of (batch, channels, pixels), and then what `add_taps` gives for each axis,
/// of (batch, 1, points). The result is (batch, channels, points).
struct Sampling {
  Sampling(size_t rank, size_t operands, bool has_channels_last) : channels_last(has_channels_last) {
    const size_t per_axis = (operands - 1) / rank;
    for (size_t first = 1; first < operands; first += per_axis) {
      for (const Corner& outer : std::exchange(corners, {})) {
        for (size_t tap = first; tap < first + per_axis; tap += 2) corners.emplace_back(outer).push_back(tap);
      }
    }
  }

  /// For each axis, the number of the operand that is its pixel. The next one is its weight.
  using Corner = std::vector<size_t>;

  /// The position in an image, and the weight, from tensors or from the values of a loop.
  template <class T>
  static std::pair<T, T> of(const Corner& corner, const std::vector<T>& operands) {
    std::pair<T, T> tap{operands[corner[0]], operands[corner[0] + 1]};
    for (size_t axis = 1; axis < corner.size(); ++axis)
      tap = {tap.first + operands[corner[axis]], tap.second * operands[corner[axis] + 1]};
    return tap;
  }

  Tensor forward(const Tensors& operands) const {
    const Tensor& images = operands[0];
    const int64_t batch = images.shape(0), channels = images.shape(1), points = operands[1].shape(2);
    Tensor result =
        vision::empty_in_order({batch, channels, points}, order(), images.dtype(), images.device());
    if (result.size() == 0) return result;
    // The channels of a run share their taps. If it has all of them, the taps are never stored.
    int64_t run = channels <= 4 || (!channels_last && channels * std::ssize(corners) <= 48) ? channels
                  : channels_last                                                           ? 1
                                  : std::clamp<int64_t>(32 / std::ssize(corners), 4, 8);
    while (channels % run != 0) --run;
    indexing::MappedLoop loop("grid_sample", {batch, channels / run, points}, images.device());
    std::vector<Value> values(1);
    for (size_t i = 1; i < operands.size(); ++i) values.push_back(loop.load(operands[i]));
    std::vector<std::pair<Value, Value>> taps;
    for (const Corner& corner : corners) {
      const auto [position, weight] = of(corner, values);
      // Those that count for nothing all read one sector.
      taps.emplace_back(choose(weight.to(boolean), position, position.constant(0)), weight);
    }
    const Value zero = taps[0].second.constant(0);
    for (int64_t first = 0; first < run; ++first) {
      std::optional<Value> total;
      for (const auto& [position, weight] : taps) {
        const Value pixel =
            loop.read_clamped(expand_dims(slice(images, 1, first, {}, run), 2), position).widened();
        // What is outside is zero, even beside a NaN.
        const Value term = weight * choose(weight, pixel, zero);
        total = total ? *total + term : term;
      }
      loop.store(slice(result, 1, first, {}, run), *total);
    }
    loop.run();
    return result;
  }

  /// A corner at a time, so that only one corner's share is stored.
  Tensor image_gradient(const Tensors& operands, const Tensor& grad) const {
    const Tensor& images = operands[0];
    // The pixels of the whole batch are one axis.
    const vision::Order joined = channels_last ? order() : vision::Order{1, 0, 2};
    const int64_t axis = channels_last ? 0 : 1;
    const Tensor sums = zeros(permute(images, joined).shape(), compute_dtype(grad.dtype()), grad.device());
    const Tensor starts = expand_dims(arange(images.shape(0), grad.device()) * images.shape(2), 1);
    for (const Corner& corner : corners) {
      const auto [position, weight] = of(corner, operands);
      scatter_add(flatten(sums, axis, axis + 1), starts + squeeze(position, 1),
                  permute(grad, joined) * permute(weight, joined), axis);
    }
    return vision::unpermute(channels_last ? sums.to(images.dtype()) : sums, joined);
  }

  Tensors backward(const Backward& b) const {
    Tensors grads(b.inputs.size());
    if (b.wanted[0]) grads[0] = image_gradient(b.inputs, b.grads[0]);
    if (!b.wanted.back()) return grads;
    const auto stored = [&](const Tensor& t) { return permute(t, order()); };
    for (const Corner& corner : corners) {
      const Tensor pixels =
          take_along_axis(stored(b.inputs[0]), stored(of(corner, b.inputs).first), channels_last ? 1 : 2);
      const Tensor of_weight =
          expand_dims(sum(detail::widened(pixels) * stored(b.grads[0]), channels_last ? 2 : 1), 1);
      for (const size_t tap : corner) {
        Tensor share = of_weight;
        for (const size_t other : corner) share = other == tap ? share : share * b.inputs[other + 1];
        grads[tap + 1] = grads[tap + 1].defined() ? grads[tap + 1] + share : share;
      }
    }
    return grads;
  }

  vision::Order order() const { return channels_last ? vision::Order{0, 2, 1} : vision::Order{0, 1, 2}; }

  std::vector<Corner> corners = {Corner()};
  bool channels_last;
};

}  // namespace

Tensor grid_sample(const Arg& x, const Tensor& grid, const GridSampleOptions& options) {
  const vision::Checks checks("grid_sample", [of_x = x.shape(), of_grid = grid.shape()] {
    return fmt::format("x is {} and the grid {}", format_shape(of_x), format_shape(of_grid));
  });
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
  const DType index = images.shape(2) <= INT32_MAX ? i32 : i64;
  Tensors operands = {images};
  for (int64_t i = 0, stride = 1; i < rank; ++i) {
    const int64_t size = x.shape(-1 - i);
    add_taps(operands, select(points, -1, i).to(compute_dtype(x.dtype())), size, stride, index, options);
    stride *= size;
  }
  const Sampling sampling(rank, operands.size(), vision::has_channels_last(x));
  const Tensor result = detail::differentiable(
      operands, [&] { return sampling.forward(operands); },
      [sampling](const Backward& b) { return sampling.backward(b); });
  return unflatten(result, 2, {grid.shape().begin() + 1, grid.shape().end() - 1});
}

}  // namespace snug::nn
