// The layers that have no weights of their own. They are composites, so they fuse with their neighbours.

#include <snug/create.h>
#include <snug/matmul.h>
#include <snug/nn.h>
#include <snug/pointwise.h>
#include <snug/reduce.h>
#include <snug/views.h>

#include "core/tracer.h"
#include "nn/checks.h"
#include "operand_dtypes.h"
#include "random/mask.h"

namespace snug::nn {

using detail::require_floats;

Tensor linear(const Arg& x, const Tensor& weight, const Tensor& bias) {
  require_floats(x.dtype(), "linear", "x");
  if (weight.ndim() != 2 || x.ndim() == 0 || x.shape(-1) != weight.shape(1)) {
    throw ShapeError(fmt::format("linear: a weight of {} does not take an input of {}",
                                 format_shape(weight.shape()), format_shape(x.shape())));
  }
  const Tensor product = matmul(x, transpose(is_floating(weight.dtype()) ? weight.to(x.dtype()) : weight));
  return bias.defined() ? product + bias.to(x.dtype()) : product;
}

Tensor dropout(const Arg& x, double probability) {
  require_floats(x.dtype(), "dropout", "x");
  require_setting(probability >= 0 && probability <= 1, "dropout's probability", probability, "from 0 to 1");
  if (probability == 0) return x;
  // In 16 bits the scale itself would be rounded, which would shift the mean.
  const Tensor scaled = detail::widened(x) * (probability == 1 ? 0 : 1 / (1 - probability));
  return where(detail::dropout_mask(x.shape(), probability, x.device()), scaled, 0).to(x.dtype());
}

namespace {

/// With the two halves on an axis of their own, an element's partner is a flip away, and nothing is joined.
Tensor pairs_of(const Tensor& x) { return unflatten(x, -1, {2, x.shape(-1) / 2}); }

Tensor signs_of_halves(DType dtype, Device device) {
  return expand_dims(arange(-1, 2, 2, dtype, device), -1);
}

/// `direction` is 1, or -1 to turn back. The result is laid out as `x` is, so that heads stay side by side.
Tensor rotated(const Tensor& x, const Tensor& positions, const Tensor& frequencies, int direction) {
  const DType wide = compute_dtype(x.dtype());
  const Tensor pairs = pairs_of(x).to(wide);
  const Tensor angles = expand_dims(expand_dims(positions, -1), -1).to(wide) * frequencies;
  const Tensor along = pairs * cos(angles);
  const Tensor across = flip(pairs, -2) * (signs_of_halves(wide, x.device()) * sin(angles));
  Tensor result = empty_like(x);
  pairs_of(result).assign(direction > 0 ? along + across : along - across);
  return result;
}

/// Turning the gradient back is one pass, where the gradients of the separate ops would store f32 values.
std::vector<Tensor> rotary_gradients(const Backward& b) {
  const Tensor& positions = b.inputs[1];
  const Tensor& frequencies = b.inputs[2];
  std::vector<Tensor> grads(3);
  if (b.wanted[0]) grads[0] = rotated(b.grads[0], positions, frequencies, -1);
  if (!b.wanted[1] && !b.wanted[2]) return grads;

  const DType wide = compute_dtype(b.inputs[0].dtype());
  const Tensor turned = pairs_of(rotated(b.inputs[0].to(wide), positions, frequencies, 1));
  const Tensor angles =
      sum(pairs_of(b.grads[0]) * flip(turned, -2) * signs_of_halves(wide, turned.device()), -2);
  if (b.wanted[1]) grads[1] = sum(angles * frequencies, -1);
  if (b.wanted[2]) grads[2] = angles * expand_dims(positions, -1);
  return grads;
}

}  // namespace

Tensor rotary_frequencies(int64_t size, double base, Device device) {
  if (size <= 0 || size % 2 != 0)
    throw ShapeError(fmt::format("rotary_frequencies: {} elements do not make pairs", size));
  require_setting(base > 0, "the base of rotary frequencies", base, "positive");
  return pow(base, arange(size / 2, f64, device) * -2 / size).to(f32);
}

Tensor rotary_embedding(const Arg& x, const Tensor& positions, const Tensor& frequencies) {
  require_floats(x.dtype(), "rotary_embedding", "x");
  if (x.ndim() == 0 || frequencies.ndim() != 1 || x.shape(-1) != 2 * frequencies.size()) {
    throw ShapeError(
        fmt::format("rotary_embedding: frequencies of {} are not one for each pair in the last axis of {}",
                    format_shape(frequencies.shape()), format_shape(x.shape())));
  }
  const Shape others(x.shape().begin(), x.shape().end() - 1);
  if (broadcast_shapes(positions.shape(), others, "rotary_embedding") != others) {
    throw ShapeError(fmt::format("rotary_embedding: positions of {} do not broadcast to {}",
                                 format_shape(positions.shape()), format_shape(others)));
  }
  return detail::differentiable(
      {x, positions, frequencies}, [&] { return rotated(x, positions, frequencies, 1); }, rotary_gradients);
}

}  // namespace snug::nn
