#include <snug/create.h>
#include <snug/loss.h>
#include <snug/reduce.h>
#include <snug/views.h>

#include "core/tracer.h"
#include "loss/labels.h"
#include "operand_dtypes.h"
#include "reference/cross_entropy.h"

namespace snug {
namespace {

using loop::apply;
using loop::Reduction;
using loop::Value;
using loss::choose;
using loss::Labels;

constexpr const char* op = "cross_entropy";

/// Whether the loop is at the class of its row's label.
Value is_label(loop::Builder& loop, const Labels& labels) {
  const Value label = loop.load(labels.column).to(i64);
  return apply("equal", {label, loop.position({-1})});
}

/// The loss, and what its gradient needs: a label's share of it, and each row's peak and total. The softmax
/// is `exp(logit - peak) / total`.
std::vector<Tensor> forward(const Tensor& logits, const Labels& labels) {
  const DType wide = compute_dtype(logits.dtype());
  const Tensor share = loss::share_of_mean(labels, logits.shape(-1), wide, op);
  const auto per_row = [&] { return empty(labels.column.shape(), wide, logits.device()); };
  const Tensor losses = per_row();
  const Tensor peaks = per_row();
  const Tensor totals = per_row();

  loop::Builder loop(op, logits.shape(), logits.device(), {-1});
  const Value logit = loop.load(logits).widened();
  // The plain reference finds its inputs by the order of these loads.
  const Value is_chosen = is_label(loop, labels);
  const Value counts = labels.counts(loop);
  const Value weight = loop.load(share);
  const Value peak = reduce(Reduction::max, logit);
  const Value total = reduce(Reduction::sum, apply("exp", {logit - peak}));
  // A sum and not a gather, so that each logit is read only at its own point, and may be overwritten there.
  const Value chosen = reduce(Reduction::sum, choose(is_chosen, logit, logit.constant(0)));
  // Weighted here, so that the share is found before this loop, and the gradient's can then be merged into
  // it.
  loop.store(losses, choose(counts, ((peak - chosen) + apply("log", {total})) * weight, logit.constant(0)));
  loop.store(peaks, peak);
  loop.store(totals, total);
  loop.set_plain_reference(reference::cross_entropy);
  loop.run();
  return {sum(losses), share, peaks, totals};
}

Tensor gradient(const Backward& b, const Labels& labels) {
  const Tensor& logits = b.inputs[0];
  Tensor d_logits = empty_like(logits);
  loop::Builder loop("cross_entropy_backward", logits.shape(), logits.device());
  const Value logit = loop.load(logits).widened();
  const Value weight = loop.load(b.grads[0]).to(logit.dtype()) * loop.load(b.outputs[1]) *
                       labels.counts(loop).to(logit.dtype());
  const Value weighted = apply("exp", {logit - loop.load(b.outputs[2])}) * (weight / loop.load(b.outputs[3]));
  loop.store(d_logits, choose(is_label(loop, labels), weighted - weight, weighted));
  loop.run();
  return d_logits;
}

}  // namespace

Tensor cross_entropy(const Arg& logits, const Tensor& labels, const CrossEntropyOptions& options) {
  detail::require_floats(logits.dtype(), op, "logits");
  Labels::check(labels, logits, op);
  if (logits.shape(-1) == 0) {
    throw ShapeError(fmt::format("{}: the logits {} have no classes", op, format_shape(logits.shape())));
  }
  const std::vector<Tensor> inputs = {logits, expand_dims(labels, -1)};
  const Device device = common_device(inputs, op);
  if (labels.size() == 0) return zeros({}, compute_dtype(logits.dtype()), device);

  const int64_t ignored = options.ignore_index;
  const auto rule = [ignored](const Backward& b) {
    return std::vector<Tensor>{gradient(b, {b.inputs[1], ignored}), {}};
  };
  return detail::Tracer::current().call(
      inputs,
      [&] {
        return forward(logits, {inputs[1], ignored});
      },
      rule)[0];
}

}  // namespace snug
