#include <snug/index.h>
#include <snug/normalize.h>
#include <snug/pointwise.h>
#include <snug/random.h>
#include <snug/reduce.h>
#include <snug/sampling.h>
#include <snug/sort.h>
#include <snug/views.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/index_fault.h"
#include "core/tracer.h"
#include "loop/builder.h"
#include "operand_dtypes.h"

namespace snug {
namespace {

using loop::apply;
using loop::Value;

// An unlikely class wins only where its uniform number is tiny, so that end needs more bits than `rand` has.
constexpr int random_bits = 62;

/// The largest of the logits, with this added to each, is a draw from their softmax. It falls as `bits` rise.
Value gumbel_noise(Value bits, DType dtype) {
  const Value uniform = bits.to(dtype) * std::ldexp(1.0, -random_bits);
  const Value below_one = apply("minimum", {uniform, uniform.constant(1 - epsilon(dtype) / 2)});
  const auto minus = [](Value x) { return apply("negative", {x}); };
  return minus(apply("log", {minus(apply("log1p", {minus(below_one)}))}));
}

/// The class of each row, on an axis of size 1. It is one argmax, whose positions also break the ties and
/// mark the logits that are not finite, so that neither takes another pass.
Tensor choose(const Tensor& logits, double temperature) {
  const Device device = logits.device();
  const int64_t classes = logits.shape(-1);
  const Tensor bits =
      temperature > 0 ? randint(1, int64_t{1} << random_bits, logits.shape(), device) : Tensor();
  const auto forward = [&] {
    Shape rows = logits.shape();
    rows.back() = 1;
    Tensor chosen = empty(rows, i64, device);
    loop::Builder loop("categorical", logits.shape(), device, {-1});
    const auto mask = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(classes)) - 1);
    const Value logit = loop.load(logits).widened();
    Value score = logit;
    Value key = loop.position({-1});
    if (bits.defined()) {
      score = logit + gumbel_noise(loop.load(bits), logit.dtype()) * temperature;
      // Equal logits that are large enough to round their noise away tie, and the lowest key wins.
      key = key + apply("bitwise_and", {loop.load(bits), key.constant(~mask)});
    }
    // A logit that is not finite is the largest only in a row that has no softmax.
    key = apply("where", {apply("isfinite", {logit}).to(i64), key, key.constant(detail::no_class_drawn)});
    const Value best = arg_reduce(loop::Reduction::argmax, score, key);
    const Value index = apply("minimum", {best, apply("bitwise_and", {best, best.constant(mask)})});
    loop.store(chosen, loop.gather(Storage::iota({classes}, device), index, /*wraps=*/false));
    loop.run();
    return chosen;
  };
  return detail::without_gradient(forward);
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
  if (options.temperature == 0 || options.top_k == 1 || options.top_p == 0)
    return squeeze(choose(logits, 0), -1);

  // Beyond these limits the probabilities no longer change, and f32 would overflow.
  const double temperature = std::clamp(options.temperature, 1e-30, 1e30);
  const DType wide = compute_dtype(logits.dtype());
  const int64_t classes = logits.shape(-1);
  const int64_t kept = options.top_k == 0 ? classes : std::min(options.top_k, classes);
  if (kept == classes && options.top_p == 1) return squeeze(choose(logits, temperature), -1);

  const auto [values, indices] = top_k(logits, kept);
  Tensor scores = (values.to(wide) - slice(values, -1, 0, 1).to(wide)) / temperature;
  if (options.top_p < 1) {
    const Tensor probabilities = softmax(scores);
    scores =
        where(cumsum(probabilities) - probabilities >= std::max(options.top_p, 1e-30), -INFINITY, scores);
  }
  return squeeze(take_along_axis(indices, choose(scores, 1)), -1);
}

}  // namespace snug
