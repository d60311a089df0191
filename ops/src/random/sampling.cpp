#include <snug/index.h>
#include <snug/normalize.h>
#include <snug/pointwise.h>
#include <snug/random.h>
#include <snug/reduce.h>
#include <snug/sampling.h>
#include <snug/sort.h>
#include <snug/views.h>

#include <algorithm>
#include <cmath>

#include "operand_dtypes.h"

namespace snug {
namespace {

/// The largest of the logits, with this added to each, is a draw from their softmax.
Tensor gumbel_noise(const Tensor& logits) {
  // An unlikely class wins only where its uniform number is tiny, so that end needs more bits than `rand`
  // has.
  constexpr int bits = 62;
  const DType dtype = logits.dtype();
  const Tensor uniform =
      randint(1, int64_t{1} << bits, logits.shape(), logits.device()).to(dtype) * std::ldexp(1.0, -bits);
  return -log(-log1p(-minimum(uniform, 1 - epsilon(dtype) / 2)));
}

}  // namespace

void SamplingOptions::check() const {
  if (!std::isfinite(temperature) || temperature < 0)
    throw Error(fmt::format("the temperature must be finite and at least 0, not {}", temperature));
  if (top_k < 0) throw Error(fmt::format("top-k must be at least 0, not {}", top_k));
  if (std::isnan(top_p) || top_p < 0 || top_p > 1)
    throw Error(fmt::format("top-p must be from 0 to 1, not {}", top_p));
}

Tensor categorical(const Arg& logits, const SamplingOptions& options) {
  options.check();
  detail::require_floats(logits.dtype(), "categorical", "logits");
  if (logits.ndim() == 0 || logits.shape(-1) == 0)
    throw ShapeError(fmt::format("categorical: logits of {} have no classes", format_shape(logits.shape())));
  if (options.temperature == 0 || options.top_k == 1 || options.top_p == 0) return argmax(logits, -1);

  // Beyond these limits the probabilities no longer change, and f32 would overflow.
  const double temperature = std::clamp(options.temperature, 1e-30, 1e30);
  const DType wide = compute_dtype(logits.dtype());
  const int64_t classes = logits.shape(-1);
  const int64_t kept = options.top_k == 0 ? classes : std::min(options.top_k, classes);
  if (kept == classes && options.top_p == 1) {
    const Tensor scores = logits.to(wide);
    return argmax(scores + gumbel_noise(scores) * temperature, -1);
  }

  const auto [values, indices] = top_k(logits, kept);
  Tensor scores = (values.to(wide) - slice(values, -1, 0, 1).to(wide)) / temperature;
  if (options.top_p < 1) {
    const Tensor probabilities = softmax(scores);
    scores =
        where(cumsum(probabilities) - probabilities >= std::max(options.top_p, 1e-30), -INFINITY, scores);
  }
  return squeeze(take_along_axis(indices, argmax(scores + gumbel_noise(scores), -1, true)), -1);
}

}  // namespace snug
