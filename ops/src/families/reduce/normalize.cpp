#include <snug/normalize.h>
#include <snug/pointwise.h>
#include <snug/reduce.h>
#include <snug/views.h>

#include <algorithm>

#include "core/tracer.h"
#include "operand_dtypes.h"
#include "pointwise/write.h"
#include "reduce/reference.h"
#include "reduce/row_math.h"

namespace snug {
namespace {

using detail::require_floats;
using detail::widened;
using loop::Reduction;
using loop::Value;

Value normalized(Value weight) {
  return weight * loop::apply("reciprocal", {reduce(Reduction::sum, weight)});
}

/// `x`, or a copy if it is large and runs across the lines of `result`, which has its shape and dtype. Only
/// an elementwise kernel moves such operands in whole sectors.
Tensor in_order_of(const Tensor& result, const Tensor& x) {
  constexpr int64_t fewest_elements = 1 << 20, shortest_line = 16;
  const std::optional<size_t> own = loop::Access::of(x).fastest_axis();
  const std::optional<size_t> wanted = loop::Access::of(result).fastest_axis();
  if (x.size() < fewest_elements || own == wanted || x.layout().overlaps_itself() ||
      std::min(x.shape()[own.value()], x.shape()[wanted.value()]) < shortest_line) {
    return x;
  }
  // In a step, the passes decide whether the two share their memory.
  return detail::Tracer::current().defers() ? clone(x) : result.assign(x);
}

Tensor softmax_gradient(const Backward& b, int64_t axis) {
  const Tensor y = widened(b.outputs[0]);
  const Tensor& g = b.grads[0];
  const Tensor baseline = sum(g * y, axis, true);
  // Weights that were rounded to 16 bits do not add up to 1, and the largest's gradient may be no larger than
  // what they lack.
  return y * (g - (y.dtype() == g.dtype() ? baseline : baseline / sum(y, axis, true)));
}

Tensor log_softmax_gradient(const Backward& b, int64_t axis) {
  const Tensor g = widened(b.grads[0]);
  // A logarithm that was rounded to 16 bits gives its weight only to a few percent.
  const Tensor y = b.outputs[0].dtype() == g.dtype() ? b.outputs[0] : log_softmax(widened(b.inputs[0]), axis);
  const Tensor total = sum(g, axis, true);
  // The gradient of a confident label is what its weight lacks of 1.
  return where(y > -0.5, (g - total) - expm1(y) * total, g - exp(y) * total);
}

Tensor softmax_along(const Tensor& t, int64_t given_axis, bool as_log) {
  const std::string name = as_log ? "log_softmax" : "softmax";
  require_floats(t.dtype(), name);
  const int64_t axis = normalize_axis(given_axis, t.ndim(), name);

  const auto forward = [&] {
    Tensor result = empty(t.shape(), t.dtype(), t.device());
    const Tensor rows = moveaxis(in_order_of(result, t), axis, -1);
    loop::Builder loop(name, rows.shape(), t.device(), {-1});
    const Value x = loop.load(rows).widened();
    const Value shifted = x - reduce(Reduction::max, x);
    loop.store(moveaxis(result, axis, -1),
               as_log ? shifted - log_sum_of_exps(shifted) : normalized(loop::apply("exp", {shifted})));
    loop.set_plain_reference(as_log ? reference::log_softmax : reference::softmax);
    loop.run();
    return result;
  };
  return detail::differentiable({t}, forward, [axis, as_log](const Backward& b) {
    return std::vector{as_log ? log_softmax_gradient(b, axis) : softmax_gradient(b, axis)};
  });
}

/// What a norm multiplies the rows of `x` by, which is of a compute dtype.
Tensor row_scale(const Tensor& x, double eps) {
  const int64_t length = x.shape(-1);
  const auto forward = [&] {
    Shape shape = x.shape();
    shape.back() = 1;
    loop::Builder loop("inverse_rms", x.shape(), x.device(), {-1});
    const Value value = loop.load(x);
    return pointwise::write(empty(shape, x.dtype(), x.device()),
                            inverse_root_mean_square(value, length, value.constant(eps), eps));
  };
  return detail::differentiable({x}, forward, [length](const Backward& b) {
    const Tensor& scale = b.outputs[0];
    return std::vector{b.inputs[0] * scale * (b.grads[0] * scale * scale / -length)};
  });
}

/// The inputs are x, weight and perhaps bias. The statistics are computed again, in the kernel that has the
/// row in registers anyway, which is cheaper than keeping them.
std::vector<Tensor> norm_gradients(const Backward& b, bool is_centred, double eps) {
  const Tensor x = widened(b.inputs[0]);
  const Tensor g = widened(b.grads[0]);
  const Tensor centred = is_centred ? x - mean(x, -1, true) : x;
  const Tensor scale = row_scale(centred, eps);
  const Tensor normal = centred * scale;

  std::vector<Tensor> grads(b.inputs.size());
  if (b.wanted[0]) {
    const Tensor weighted = g * b.inputs[1];
    const Tensor along_normal = normal * mean(weighted * normal, -1, true);
    grads[0] = ((is_centred ? weighted - mean(weighted, -1, true) : weighted) - along_normal) * scale;
  }
  if (b.wanted[1]) grads[1] = g * normal;
  if (is_centred && b.wanted[2]) grads[2] = g;
  return grads;
}

/// A layer norm if `is_centred`, else an RMS norm, which has no bias.
Tensor norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double eps, bool is_centred) {
  const std::string name = is_centred ? "layer_norm" : "rms_norm";
  require_floats(x.dtype(), name);
  if (!(eps >= 0)) throw Error(fmt::format("{}: eps is {}, and must not be negative", name, eps));
  const Tensor& either = weight.defined() ? weight : bias;
  const int64_t axes = either.defined() ? either.ndim() : 1;
  const auto as_row = [&](const Tensor& t, Scalar otherwise) {
    if (!t.defined()) return Storage::immediate(otherwise, compute_dtype(x.dtype()), x.device());
    require_floats(t.dtype(), name);
    if (t.ndim() != axes || axes == 0 || axes > x.ndim() ||
        !std::equal(t.shape().begin(), t.shape().end(), x.shape().end() - axes)) {
      throw ShapeError(fmt::format("{}: a weight or bias of {} does not match the last axes of {}", name,
                                   format_shape(t.shape()), format_shape(x.shape())));
    }
    return flatten(t);
  };
  std::vector<Tensor> inputs = {as_row(weight, 1)};
  if (is_centred) inputs.push_back(as_row(bias, 0));
  inputs.insert(inputs.begin(), flatten(x, normalize_axis(-axes, x.ndim(), name)));

  const auto forward = [&] {
    const Tensor& rows = inputs[0];
    const Tensor result = empty(rows.shape(), x.dtype(), common_device(inputs, name));
    loop::Builder loop(name, rows.shape(), result.device(), {-1});
    std::vector<Value> in;
    in.reserve(inputs.size());
    for (const Tensor& t : inputs)
      in.push_back(loop.load(&t == &rows ? in_order_of(result, t) : t).to(compute_dtype(x.dtype())));
    const Value epsilon = in[0].constant(eps);
    const int64_t length = rows.shape(-1);

    // Two passes, since E[x^2] - E[x]^2 loses everything when the mean is large.
    const Value centred = is_centred ? in[0] - reduce(Reduction::sum, in[0]) / length : in[0];
    const Value scaled = centred * inverse_root_mean_square(centred, length, epsilon, eps) * in[1];
    // The plain reference finds its inputs by position, and equal ones are loaded once.
    const bool are_distinct = std::none_of(inputs.begin() + 1, inputs.end(),
                                           [&](const Tensor& t) { return t.storage() == x.storage(); }) &&
                              (!is_centred || !same_view(inputs[1], inputs[2]));
    if (are_distinct) loop.set_plain_reference(is_centred ? reference::layer_norm : reference::rms_norm);
    return pointwise::write(result, is_centred ? scaled + in[2] : scaled);
  };
  const auto rule = [is_centred, eps](const Backward& b) { return norm_gradients(b, is_centred, eps); };
  return reshape(detail::differentiable(inputs, forward, rule), x.shape());
}

}  // namespace

Tensor softmax(const Arg& t, int64_t axis) { return softmax_along(t, axis, false); }
Tensor log_softmax(const Arg& t, int64_t axis) { return softmax_along(t, axis, true); }

Tensor layer_norm(const Arg& x, const Tensor& weight, const Tensor& bias, double eps) {
  return norm(x, weight, bias, eps, true);
}
Tensor rms_norm(const Arg& x, const Tensor& weight, double eps) { return norm(x, weight, {}, eps, false); }

}  // namespace snug
