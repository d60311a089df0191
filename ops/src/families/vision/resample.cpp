#include "vision/resample.h"

#include <snug/create.h>
#include <snug/index.h>
#include <snug/pointwise.h>
#include <snug/views.h>

#include <algorithm>
#include <numeric>

#include "core/tracer.h"
#include "index/mapped_loop.h"
#include "reduce/row_math.h"

namespace snug::vision {
namespace {

using indexing::Coordinate;
using loop::Value;

// Up to this many taps, one pass over all axes is cheaper than storing the result of each.
constexpr int64_t most_joint_taps = 16;

/// In a loop that has the band's taps at `tap_axis`.
Coordinate coordinate_of(const Band& band, int64_t tap_axis) {
  const int64_t common = std::gcd(band.step, band.divisor), divisor = band.divisor / common;
  const int64_t start = band.start / common - (band.start % common < 0 ? 1 : 0);
  return {{{band.axis, band.step / common}, {tap_axis, divisor}}, start, divisor};
}

Tensor weighted_sums(const std::string& name, const Tensor& x, const std::vector<Band>& bands,
                     const std::vector<Tensor>& weights, const Order& order, DType dtype) {
  Shape shape = x.shape(), tap_axes;
  for (const Band& band : bands) shape[band.axis] = band.outputs;
  Tensor result = empty_in_order(shape, order, dtype, x.device());
  if (result.size() == 0) return result;

  Tensor target = result;
  std::vector<Coordinate> at = indexing::same_axes(x.ndim());
  for (const Band& band : bands) {
    at[band.axis] = coordinate_of(band, tap_axes.emplace_back(std::ssize(shape)));
    shape.push_back(band.taps);
    target = expand_dims(target, -1);
  }
  indexing::MappedLoop loop(name, shape, x.device(), tap_axes);
  Value value = loop.read(x, at);
  if (weights[0].defined()) {
    const auto weight_of = [&](size_t i) {
      return loop.read(weights[i], {{{{bands[i].axis}}}, {{{tap_axes[i]}}}});
    };
    Value weight = weight_of(0);
    for (size_t i = 1; i < bands.size(); ++i) weight = weight * weight_of(i);
    value = value.widened();
    if (std::ranges::any_of(bands, &Band::is_ragged)) value = choose(weight, value, value.constant(0));
    value = reduce(loop::Reduction::sum, weight * value);
  }
  loop.store(target, value);
  loop.run();
  return result;
}

/// The transpose of a band over `inputs` is a band too, so a gradient gathers and needs no atomics.
Band transposed(const Band& band, int64_t inputs) {
  if (band.step > 0) {
    const int64_t taps = ceil_div(checked_mul(band.taps, band.divisor), band.step);
    // From the first output whose last tap reaches the input.
    const int64_t start = checked_add(checked_mul(1 - band.taps, band.divisor), band.step - 1 - band.start);
    if (taps < band.outputs) return {band.axis, inputs, band.divisor, start, band.step, taps, true};
  }
  return {band.axis, inputs, 0, 0, 1, band.outputs, true};
}

Tensor transposed_weights(const Band& band, const Tensor& weights, const Band& transpose, DType dtype,
                          Device device) {
  const Tensor output = transpose.positions(device);
  const Tensor tap = transpose.rows(device) - floor_divide(output * band.step + band.start, band.divisor);
  const Tensor is_used = (output >= 0) & (output < band.outputs) & (tap >= 0) & (tap < band.taps);
  if (!weights.defined()) return is_used.to(dtype);
  return where(is_used, take(flatten(weights), where(is_used, output * band.taps + tap, 0)), 0);
}

}  // namespace

Tensor Band::rows(Device device) const {
  return reshape(floor_divide(arange(checked_mul(outputs, taps), device), taps), {outputs, taps});
}

Tensor Band::positions(Device device) const {
  return floor_divide(rows(device) * step + start, divisor) + arange(taps, device);
}

Tensor resample(const std::string& name, const Tensor& x, const std::vector<Band>& bands,
                const std::vector<Tensor>& weights, const Order& order) {
  const auto forward = [&] {
    Shape taps;
    for (const Band& band : bands) taps.push_back(band.taps);
    if (element_count(taps) <= most_joint_taps)
      return weighted_sums(name, x, bands, weights, order, x.dtype());
    Tensor partial = x;
    for (size_t i = 0; i < bands.size(); ++i) {
      const DType dtype = i + 1 < bands.size() ? compute_dtype(x.dtype()) : x.dtype();
      partial = weighted_sums(name, partial, {bands[i]}, {weights[i]}, order, dtype);
    }
    return partial;
  };
  std::vector<Tensor> inputs = weights;
  inputs.insert(inputs.begin(), x);
  return detail::differentiable(inputs, forward, [name, bands, order](const Backward& b) {
    const Tensor& grad = b.grads[0];
    std::vector<Band> transposes;
    std::vector<Tensor> tables;
    for (size_t i = 0; i < bands.size(); ++i) {
      const Band& transpose = transposes.emplace_back(transposed(bands[i], b.inputs[0].shape(bands[i].axis)));
      tables.push_back(transposed_weights(bands[i], b.inputs[i + 1], transpose, compute_dtype(grad.dtype()),
                                          grad.device()));
    }
    return std::vector{resample(name + "_backward", grad, transposes, tables, order)};
  });
}

}  // namespace snug::vision
