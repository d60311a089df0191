#include <snug/create.h>
#include <snug/index.h>
#include <snug/loss.h>
#include <snug/normalize.h>
#include <snug/pointwise.h>
#include <snug/reduce.h>
#include <snug/views.h>

#include <limits>

#include "core/tracer.h"
#include "loss/labels.h"
#include "loss/reference.h"
#include "operand_dtypes.h"
#include "pointwise/write.h"
#include "reduce/row_math.h"

namespace snug {
namespace {

using loop::apply;
using loop::Reduction;
using loop::Value;
using loss::Labels;

constexpr const char* op = "cross_entropy";

/// Whether the loop is at the class of its row's label.
Value is_label(loop::Builder& loop, const Labels& labels) {
  const Value label = loop.load(labels.column).to(i64);
  return apply("equal", {label, loop.position({-1})});
}

/// The loss, a label's share of it, and three numbers for each row that give its gradient: that is `at_label`
/// at the label, and `exp(logit - shift) * scale` elsewhere.
std::vector<Tensor> forward(const Tensor& logits, const Labels& labels) {
  const DType wide = compute_dtype(logits.dtype());
  const Tensor share = loss::share_of_mean(labels, logits.shape(-1), wide, op);
  const auto per_row = [&] { return empty(labels.column.shape(), wide, logits.device()); };
  const Tensor losses = per_row();
  const Tensor shifts = per_row();
  const Tensor scales = per_row();
  const Tensor at_label = per_row();

  loop::Builder loop(op, logits.shape(), logits.device(), {-1});
  const Value logit = loop.load(logits).widened();
  // The plain reference finds its inputs by the order of these loads.
  const Value is_chosen = is_label(loop, labels);
  const Value counts = labels.counts(loop);
  const Value weight = loop.load(share);
  const Value zero = logit.constant(0);
  const Value peak = reduce(Reduction::max, logit);
  const Value shifted = logit - peak;
  // A sum and not a gather, so that each logit is read only at its own point, and may be overwritten there.
  const Value chosen = reduce(Reduction::sum, choose(is_chosen, shifted, zero));
  // For a confident row the loss and the label's gradient are these terms, which the label's would swallow.
  const Value others = reduce(Reduction::sum, choose(is_chosen, zero, apply("exp", {shifted})));
  const Value own = apply("exp", {chosen});
  // Weighted here, so that the share is found before this loop, and the gradient's can then be merged into
  // it.
  const Value scale = weight / (others + own);
  loop.store(losses, choose(counts, (apply("log1p", {others + (own - 1)}) - chosen) * weight, zero));
  loop.store(shifts, choose(counts, peak, logit.constant(std::numeric_limits<double>::infinity())));
  loop.store(scales, choose(counts, scale, zero));
  loop.store(at_label, choose(counts, zero - others * scale, zero));
  loop.set_plain_reference(reference::cross_entropy);
  loop.run();
  return {sum(losses), share, shifts, scales, at_label};
}

/// The rule of the gradient itself, whose inputs are the logits, the labels, the loss's gradient and the
/// share.
std::vector<Tensor> second_gradients(const Backward& b, int64_t ignored) {
  const Tensor label = b.inputs[1].to(i64);
  const Tensor counts = label != ignored;
  const Tensor probabilities = softmax(where(counts, detail::widened(b.inputs[0]), 0));
  const Tensor g = where(counts, b.grads[0] * b.inputs[3], 0);
  const Tensor centred = g - sum(g * probabilities, -1, true);
  std::vector<Tensor> grads(b.inputs.size());
  if (b.wanted[0]) grads[0] = probabilities * centred * b.inputs[2];
  if (b.wanted[2]) grads[2] = where(label == arange(g.shape(-1), g.device()), -centred, 0);
  return grads;
}

Tensor gradient(const Backward& b, const Labels& labels) {
  const Tensor& logits = b.inputs[0];
  const auto compute = [&] {
    loop::Builder loop("cross_entropy_backward", logits.shape(), logits.device());
    const Value logit = loop.load(logits).widened();
    const Value g = loop.load(b.grads[0]).to(logit.dtype());
    const Value elsewhere = apply("exp", {logit - loop.load(b.outputs[2])}) * (loop.load(b.outputs[3]) * g);
    return pointwise::write(empty_like(logits),
                            choose(is_label(loop, labels), loop.load(b.outputs[4]) * g, elsewhere));
  };
  return detail::differentiable(
      {logits, labels.column, b.grads[0], b.outputs[1]}, compute,
      [ignored = labels.ignored](const Backward& second) { return second_gradients(second, ignored); });
}

/// With any options, in ordinary ops, which a capture fuses along the rows.
Tensor weighted_loss(const Tensor& logits, const Labels& labels, const Tensor& weight,
                     const CrossEntropyOptions& options) {
  const int64_t classes = logits.shape(-1);
  const double smoothing = options.label_smoothing;
  if (weight.defined() && weight.shape() != Shape{classes})
    throw ShapeError(fmt::format("{}: the weight is {}, but there are {} classes", op,
                                 format_shape(weight.shape()), classes));
  if (!(smoothing >= 0 && smoothing <= 1))
    throw Error(fmt::format("{}: label_smoothing is {}, and must be from 0 to 1", op, smoothing));

  loop::Builder loop(op, labels.column.shape(), logits.device());
  const Tensor label = pointwise::write(empty_like(labels.column, i64), labels.checked(loop, classes));
  const Tensor counts = label != labels.ignored;
  const Tensor logs = log_softmax(where(counts, detail::widened(logits), 0));
  const Tensor of_classes = weight.defined() ? weight.to(logs.dtype()) : Tensor();
  const Tensor of_label = weight.defined() ? where(counts, take(of_classes, where(counts, label, 0)), 0)
                                           : counts.to(logs.dtype());

  Tensor losses =
      sum(where(label == arange(classes, logits.device()), logs, 0), -1, true) * (of_label * (smoothing - 1));
  if (smoothing > 0)
    losses =
        losses - where(counts, mean(weight.defined() ? logs * of_classes : logs, -1, true) * smoothing, 0);
  if (options.reduction == nn::Reduction::none) return squeeze(losses, -1);
  if (options.reduction == nn::Reduction::sum) return sum(losses);
  const Tensor total = sum(of_label);
  return sum(losses) / where(total == 0, 1, total);
}

}  // namespace

Tensor cross_entropy(const Arg& logits, const Tensor& labels, const CrossEntropyOptions& options) {
  return nn::weighted_cross_entropy(logits, labels, {}, options);
}

Tensor nn::weighted_cross_entropy(const Arg& logits, const Tensor& labels, const Tensor& weight,
                                  const CrossEntropyOptions& options) {
  detail::require_floats(logits.dtype(), op, "logits");
  Labels::check(labels, logits, op);
  if (logits.shape(-1) == 0) {
    throw ShapeError(fmt::format("{}: the logits {} have no classes", op, format_shape(logits.shape())));
  }
  const std::vector<Tensor> inputs = {logits, expand_dims(labels, -1)};
  const Device device = common_device(inputs, op);
  if (weight.defined() || options.label_smoothing != 0 || options.reduction != nn::Reduction::mean)
    return weighted_loss(logits, {inputs[1], options.ignore_index}, weight, options);
  if (labels.size() == 0) return zeros({}, compute_dtype(logits.dtype()), device);

  const int64_t ignored = options.ignore_index;
  const auto rule = [ignored](const Backward& b) {
    return std::vector<Tensor>{gradient(b, {b.inputs[1], ignored}), {}};
  };
  const auto compute = [&] { return forward(logits, {inputs[1], ignored}); };
  return detail::Tracer::current().call(inputs, compute, rule)[0];
}

}  // namespace snug
