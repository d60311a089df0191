// The layers that have no weights of their own. They are composites, whose gradients and fusion come for
// free.

#include <snug/create.h>
#include <snug/matmul.h>
#include <snug/nn.h>
#include <snug/pointwise.h>
#include <snug/random.h>
#include <snug/views.h>

#include "nn/checks.h"

namespace snug::nn {
namespace {

void require_floats(const Tensor& x, std::string_view op) {
  if (!is_floating(x.dtype())) throw TypeError(fmt::format("{}: it takes floats, not {}", op, x.dtype()));
}

}  // namespace

Tensor linear(const Arg& x, const Tensor& weight, const Tensor& bias) {
  require_floats(x, "linear");
  if (weight.ndim() != 2 || x.ndim() == 0 || x.shape(-1) != weight.shape(1)) {
    throw ShapeError(fmt::format("linear: a weight of {} does not take an input of {}",
                                 format_shape(weight.shape()), format_shape(x.shape())));
  }
  const Tensor product = matmul(x, transpose(is_floating(weight.dtype()) ? weight.to(x.dtype()) : weight));
  return bias.defined() ? product + bias.to(x.dtype()) : product;
}

Tensor dropout(const Arg& x, double probability) {
  require_floats(x, "dropout");
  require_setting(probability >= 0 && probability <= 1, "dropout's probability", probability, "from 0 to 1");
  if (probability == 0) return x;
  // In 16 bits the scale itself would be rounded, which would shift the mean.
  const Tensor scaled = x.to(compute_dtype(x.dtype())) * (probability == 1 ? 0 : 1 / (1 - probability));
  return where(rand(x.shape(), x.device()) >= probability, scaled, 0).to(x.dtype());
}

Tensor rotary_frequencies(int64_t size, double base, Device device) {
  if (size <= 0 || size % 2 != 0)
    throw ShapeError(fmt::format("rotary_frequencies: {} elements do not make pairs", size));
  require_setting(base > 0, "the base of rotary frequencies", base, "positive");
  return pow(base, arange(size / 2, f64, device) * -2 / size).to(f32);
}

Tensor rotary_embedding(const Arg& x, const Tensor& positions, const Tensor& frequencies) {
  require_floats(x, "rotary_embedding");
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
  // With the two halves on an axis of their own, an element's partner is a flip away, and nothing is joined.
  const DType wide = compute_dtype(x.dtype());
  const Tensor pairs = unflatten(x, -1, {2, frequencies.size()}).to(wide);
  const Tensor angles = expand_dims(expand_dims(positions, -1), -1).to(wide) * frequencies;
  const Tensor signs = expand_dims(arange(-1, 2, 2, wide, x.device()), -1);
  return flatten((pairs * cos(angles) + flip(pairs, -2) * (signs * sin(angles))).to(x.dtype()), -2);
}

}  // namespace snug::nn
