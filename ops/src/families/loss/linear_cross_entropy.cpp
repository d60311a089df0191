// The loss is a scalar, so its gradients are known up to one factor before the backward pass begins. Each
// tile of logits is therefore turned into its own gradient on the spot and multiplied out: three products in
// all, where computing the logits again would take four. A capture drops those that nothing reads.

#include <snug/create.h>
#include <snug/loss.h>
#include <snug/pointwise.h>
#include <snug/reduce.h>
#include <snug/views.h>

#include "core/tracer.h"
#include "gemm/multiply.h"
#include "loss/row_loss.h"
#include "operand_dtypes.h"

namespace snug {
namespace {

using detail::Tracer;
using loop::Value;
using loss::Labels;

constexpr const char* op = "linear_cross_entropy";

void check_operands(const Tensor& x, const Tensor& weight, const LinearCrossEntropyOptions& options) {
  detail::require_floats(x.dtype(), op, "x");
  detail::require_floats(weight.dtype(), op, "the weight");
  if (weight.ndim() != 2 || weight.shape(0) == 0 || weight.shape(1) != x.shape(-1)) {
    throw ShapeError(fmt::format("{}: the weight {} must be (classes, width) for x of {}", op,
                                 format_shape(weight.shape()), format_shape(x.shape())));
  }
  if (options.classes && (*options.classes < 1 || *options.classes > weight.shape(0))) {
    throw ShapeError(
        fmt::format("{}: a weight of {} rows cannot have {} classes", op, weight.shape(0), *options.classes));
  }
  if (options.tile_rows < 1) {
    throw Error(fmt::format("{}: tile_rows is {}, and must be positive", op, options.tile_rows));
  }
}

/// The loss, a label's share of it, and if asked the gradients of the summed losses for `x` and the weight,
/// times `gradient_scale`.
std::vector<Tensor> forward(const Tensor& x, const Tensor& given_weight, const Labels& labels,
                            const LinearCrossEntropyOptions& options, bool with_gradients) {
  const DType wide = compute_dtype(x.dtype());
  const int64_t rows = x.shape(0);
  const int64_t classes = options.classes.value_or(given_weight.shape(0));
  const Tensor weight = given_weight.to(x.dtype());
  const Tensor share = loss::share_of_mean(labels, classes, wide, op);
  const Tensor losses = empty({rows, 1}, wide, x.device());

  const int64_t tiles = ceil_div(rows, options.tile_rows);
  // Until the mean and the loss scale are applied, the gradients may be far outside the range of f16.
  const DType unscaled = x.dtype() == f16 ? wide : x.dtype();
  const bool is_wide = given_weight.dtype() != x.dtype() || (tiles > 1 && options.wide_weight_gradient);
  const Tensor d_x = with_gradients ? empty(x.shape(), unscaled, x.device()) : Tensor();
  const Tensor d_weight =
      with_gradients ? empty(weight.shape(), is_wide ? wide : unscaled, x.device()) : Tensor();

  // Tiles of nearly equal size, in whole blocks of a product where that is possible.
  const int64_t tile_rows = std::min(round_up(ceil_div(rows, tiles), 128), options.tile_rows);
  for (int64_t first = 0; first < rows; first += tile_rows) {
    const auto tile = [&](const Tensor& t) { return slice(t, 0, first, first + tile_rows); };
    const Tensor padded =
        empty({tile(x).shape(0), round_up(weight.shape(0), loss::row_multiple)}, x.dtype(), x.device());
    const Tensor logits = slice(padded, 1, 0, weight.shape(0));
    gemm::multiply_into(logits, tile(x), transpose(weight));
    loss::find_row_losses(tile(losses), padded, {tile(labels.column), labels.ignored}, classes,
                          with_gradients);
    if (!with_gradients) continue;
    gemm::multiply_into(tile(d_x), logits, weight);
    gemm::multiply_into(d_weight, transpose(logits), tile(x), {.accumulate = first > 0});
  }
  const Tensor loss = sum(losses) * share;
  return with_gradients ? std::vector{loss, share, d_x, d_weight} : std::vector{loss};
}

/// Scales the gradients that the forward pass left.
std::vector<Tensor> gradients(const Backward& b) {
  std::vector<Tensor> grads(b.inputs.size());
  for (size_t i = 0; i < 2; ++i) {
    if (!b.wanted[i]) continue;
    const Tensor& input = b.inputs[i];
    grads[i] = empty(input.shape(), input.dtype(), input.device());
    loop::Builder loop("linear_cross_entropy_backward", input.shape(), input.device());
    const Value share = loop.load(b.outputs[1]);
    Value factor = loop.load(b.grads[0]).to(share.dtype()) * share;
    if (const int scale = loss::gradient_scale(b.inputs[0].dtype()); scale != 1)
      factor = factor * (1.0 / scale);
    loop.store(grads[i], loop.load(b.outputs[2 + i]).to(share.dtype()) * factor);
    loop.run();
  }
  return grads;
}

}  // namespace

Tensor linear_cross_entropy(const Arg& x, const Tensor& weight, const Tensor& labels,
                            const LinearCrossEntropyOptions& options) {
  Labels::check(labels, x, op);
  check_operands(x, weight, options);
  const Device device = common_device(std::vector<Tensor>{x, weight, labels}, op);
  if (labels.size() == 0) return zeros({}, compute_dtype(x.dtype()), device);

  const std::vector inputs = {reshape(x, {labels.size(), x.shape(-1)}), weight, reshape(labels, {-1, 1})};
  const bool may_be_differentiated = &Tracer::current() != &Tracer::eager();
  const auto compute = [&] {
    return forward(inputs[0], weight, {inputs[2], options.ignore_index}, options, may_be_differentiated);
  };
  return Tracer::current().call(inputs, compute, gradients)[0];
}

}  // namespace snug
