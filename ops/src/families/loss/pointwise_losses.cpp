// Losses with a term for each element, as composites that fuse into one reduction.

#include <snug/loss.h>
#include <snug/pointwise.h>
#include <snug/reduce.h>
#include <snug/views.h>

#include <cmath>

#include "core/tracer.h"
#include "operand_dtypes.h"

namespace snug::nn {
namespace {

/// Both in the dtype of the arithmetic.
std::pair<Tensor, Tensor> checked(std::string_view op, const Tensor& input, const Tensor& target) {
  detail::require_floats(input.dtype(), op, "the input");
  // Broadcasting (n, 1) against (n,) is a common mistake, which trains without an error.
  if (input.shape() != target.shape()) {
    throw ShapeError(fmt::format("{} at {}: the input is {} and the target {}, but they must have one shape",
                                 op, SourceLine::last_call().str(), format_shape(input.shape()),
                                 format_shape(target.shape())));
  }
  const DType dtype = compute_dtype(promote(input.dtype(), target.dtype()));
  detail::require_floats(dtype, op);
  return {input.to(dtype), target.to(dtype)};
}

Tensor weighed(const Tensor& terms, const Tensor& weight) {
  return weight.defined() ? terms * broadcast_to(weight, terms.shape()).to(terms.dtype()) : terms;
}

Tensor reduced(const Tensor& terms, Reduction reduction) {
  return reduction == Reduction::mean ? mean(terms) : reduction == Reduction::sum ? sum(terms) : terms;
}

}  // namespace

Tensor mse_loss(const Arg& input, const Tensor& target, Reduction reduction) {
  const auto [x, y] = checked("mse_loss", input, target);
  return reduced(square(x - y), reduction);
}

Tensor l1_loss(const Arg& input, const Tensor& target, Reduction reduction) {
  const auto [x, y] = checked("l1_loss", input, target);
  return reduced(abs(x - y), reduction);
}

Tensor huber_loss(const Arg& input, const Tensor& target, const HuberOptions& options) {
  const auto [x, y] = checked("huber_loss", input, target);
  if (!(options.delta > 0))
    throw Error(fmt::format("huber_loss: delta is {}, and must be positive", options.delta));
  const Tensor error = x - y, is_near = abs(error) < options.delta;
  // The square is of the near errors alone, or a huge one would make the gradient NaN.
  return reduced(where(is_near, square(where(is_near, error, 0)) * 0.5,
                       (abs(error) - options.delta / 2) * options.delta),
                 options.reduction);
}

Tensor binary_cross_entropy(const Arg& probabilities, const Tensor& target,
                            const BinaryCrossEntropyOptions& options) {
  const auto [p, y] = checked("binary_cross_entropy", probabilities, target);
  // PyTorch's limits, which keep the loss and its gradient finite at 0 and 1.
  constexpr double least_log = -100, least_variance = 1e-12;
  const auto log_of = [](const Tensor& t) { return maximum(log(t), least_log); };
  const auto log_of_rest = [](const Tensor& t) { return maximum(log1p(-t), least_log); };
  const auto rule = [=](const Backward& b) {
    const Tensor &own = b.inputs[0], &g = b.grads[0];
    return std::vector{
        b.wanted[0] ? g * (own - b.inputs[1]) / maximum(own * (1 - own), least_variance) : Tensor(),
        b.wanted[1] ? g * (log_of_rest(own) - log_of(own)) : Tensor()};
  };
  const std::vector inputs = {p, y};
  const auto forward = [&] {
    return (inputs[1] - 1) * log_of_rest(inputs[0]) - inputs[1] * log_of(inputs[0]);
  };
  return reduced(weighed(detail::differentiable(inputs, forward, rule), options.weight), options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Arg& logits, const Tensor& target,
                                        const BinaryLogitsOptions& options) {
  const auto [x, y] = checked("binary_cross_entropy_with_logits", logits, target);
  const Tensor terms = weighed(y, options.pos_weight) * softplus(-x) + (1 - y) * softplus(x);
  return reduced(weighed(terms, options.weight), options.reduction);
}

Tensor kl_div(const Arg& log_probabilities, const Tensor& target, const KlDivOptions& options) {
  const auto [x, y] = checked("kl_div", log_probabilities, target);
  const Tensor weight = options.log_target ? exp(y) : y;
  // A class that the target rules out adds nothing, even if the input rules it out too.
  const Tensor counts = weight != 0;
  const Tensor log_ratio = (options.log_target ? y : log(where(counts, y, 1))) - x;
  return reduced(weight * where(counts, log_ratio, 0), options.reduction);
}

}  // namespace snug::nn
