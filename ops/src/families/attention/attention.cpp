#include <snug/attention.h>
#include <snug/random.h>
#include <snug/settings.h>
#include <snug/views.h>

#include <cmath>

#include "attention/attention_op.h"
#include "attention/checks.h"
#include "core/tracer.h"

namespace snug {
namespace {

using attend::AttentionOp;
using attend::Settings;

Tensor mask_for_scores(const Tensor& mask, const Tensor& q, const Tensor& k) {
  if (mask.dtype() != boolean && !is_floating(mask.dtype())) {
    throw TypeError(fmt::format("attention: the mask must be boolean or floating, not {}", mask.dtype()));
  }
  const Shape scores = {q.shape(0), q.shape(1), q.shape(2), k.shape(2)};
  if (broadcast_shapes(mask.shape(), scores, "attention's mask") != scores) {
    throw ShapeError(fmt::format("attention: a mask of {} does not broadcast to the scores, {}",
                                 format_shape(mask.shape()), format_shape(scores)));
  }
  return broadcast_to(mask, scores);
}

/// (batch, heads, length, size), with contiguous rows, and heads side by side if those of `model` are.
Tensor empty_heads(const Tensor& model, int64_t size, Device device) {
  const Shape& shape = model.shape();
  if (std::abs(model.strides()[1]) < std::abs(model.strides()[2])) {
    return transpose(empty({shape[0], shape[2], shape[1], size}, model.dtype(), device), 1, 2);
  }
  return empty({shape[0], shape[1], shape[2], size}, model.dtype(), device);
}

/// The inputs are q, k, v and perhaps the mask. The outputs are the result, log_sum_exp and dropout's seeds.
std::vector<Tensor> gradients(const Backward& b, const Settings& settings) {
  const Tensor& out = b.outputs[0];
  const auto empty_as = [&](const Tensor& t) { return empty_heads(t, t.shape(3), out.device()); };
  // A gradient is often a broadcast, which would rule out the fast kernels for all the other operands too.
  Tensor d_out = b.grads[0];
  if (d_out.dtype() != out.dtype() || d_out.layout().overlaps_itself() ||
      (attend::has_aligned_rows(out) && !attend::has_aligned_rows(d_out))) {
    d_out = empty_as(out).assign(d_out);
  }

  std::vector inputs = {b.inputs[0], b.inputs[1], b.inputs[2], out, b.outputs[1], d_out};
  std::vector grads = {empty_as(inputs[0]), empty_as(inputs[1]), empty_as(inputs[2])};
  if (settings.dropout > 0) inputs.push_back(b.outputs[2]);
  if (b.inputs.size() > 3) {
    inputs.push_back(mask_for_scores(b.inputs[3], inputs[0], inputs[1]));
    if (b.wanted[3]) grads.push_back(empty(inputs.back().shape(), compute_dtype(out.dtype()), out.device()));
  }
  Settings backward = settings;
  backward.pass = attend::Pass::backward;
  run(std::make_shared<AttentionOp>(backward), inputs, grads);
  grads.resize(b.inputs.size());
  return grads;
}

}  // namespace

Tensor attention(const Arg& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  attend::check_operands("attention", q, k, v);
  const Settings settings{.causal = options.causal,
                          .scale = attend::checked_scale("attention", options.scale, q),
                          .deterministic = is_deterministic(),
                          .softcap = options.softcap.value_or(0),
                          .dropout = options.dropout,
                          .tf32 = options.tf32 && q.dtype() == f32};
  if (options.softcap && !(settings.softcap > 0 && std::isfinite(settings.softcap)))
    throw Error(
        fmt::format("attention: the softcap is {}, and must be positive and finite", settings.softcap));
  if (!(options.dropout >= 0 && options.dropout <= 1))
    throw Error(
        fmt::format("attention: the probability of dropout is {}, and must be from 0 to 1", options.dropout));
  std::vector<Tensor> inputs = {q, k, v};
  if (options.mask.defined()) inputs.push_back(options.mask);
  const Device device = common_device(inputs, "attention");

  const auto forward = [&] {
    std::vector<Tensor> operands = {q, k, v};
    // A key for each head, so that a tile of the batch or of the heads needs no other position.
    if (options.dropout > 0)
      operands.push_back(randint(0, INT64_MAX, {q.shape(0), q.shape(1), 1, 1}, device));
    if (options.mask.defined()) operands.push_back(mask_for_scores(options.mask, q, k));
    std::vector outputs = {empty_heads(q, v.shape(3), device),
                           empty({q.shape(0), q.shape(1), q.shape(2), 1}, compute_dtype(q.dtype()), device)};
    run(std::make_shared<AttentionOp>(settings), operands, outputs);
    if (options.dropout > 0) outputs.push_back(operands[3]);
    return outputs;
  };
  const auto rule = [settings](const Backward& b) { return gradients(b, settings); };
  return detail::Tracer::current().call(inputs, forward, rule)[0];
}

}  // namespace snug
