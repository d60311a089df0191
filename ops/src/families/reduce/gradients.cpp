#include "reduce/gradients.h"

#include <snug/create.h>
#include <snug/index.h>
#include <snug/pointwise.h>
#include <snug/reduce.h>
#include <snug/views.h>

#include <algorithm>
#include <limits>

#include "core/tracer.h"
#include "operand_dtypes.h"
#include "pointwise/write.h"
#include "reduce/row_math.h"

namespace snug::detail {
namespace {

using loop::apply;
using loop::Reduction;
using loop::Value;
using AxisList = std::vector<int64_t>;

/// Each element is paired with one of the row's other half: the others are its partner and the other pairs.
/// Dividing the whole product instead would fail at 0 and infinity, and wherever that product is out of
/// range.
Tensor products_of_others_in_rows(const Tensor& rows) {
  const int64_t length = rows.shape(1);
  if (length == 1) return ones_like(rows);
  const Tensor pairs = unflatten(length % 2 == 0 ? rows : pad(rows, {{0, 1}}, 1), 1, {2, -1});
  Tensor others = flip(pairs, 1);
  if (length > 2)
    others = others * expand_dims(products_of_others_in_rows(select(pairs, 1, 0) * select(pairs, 1, 1)), 1);
  return slice(flatten(others, 1), 1, 0, length);
}

/// The extreme is found again in the loop that compares with it, so both are of one computation of `x`. In a
/// capture this joins the reduction itself, and a byte for each element is kept in place of `x`.
Tensor extremes_of(Reduction reduction, const Tensor& x, const AxisList& axes) {
  const auto forward = [&] {
    loop::Builder loop(reduction == Reduction::max ? "is_max" : "is_min", x.shape(), x.device(), axes);
    const Value value = loop.load(x).widened();
    const Value is_extreme = apply("equal", {value, reduce(reduction, value)});
    return pointwise::write(empty(x.shape(), boolean, x.device()),
                            apply("bitwise_or", {is_extreme, apply("isnan", {value})}));
  };
  return detail::without_gradient(forward);
}

/// One loop, so that the number of `chosen` elements cannot outlive them while they are computed again.
Tensor share_among(const Tensor& chosen, const Tensor& g, const AxisList& axes) {
  const auto forward = [&] {
    loop::Builder loop("share_among_ties", chosen.shape(), g.device(), axes);
    const Value is_chosen = loop.load(chosen);
    const Value whole = loop.load(g).widened();
    const Value count = reduce(Reduction::sum, is_chosen.to(i64)).to(whole.dtype());
    return pointwise::write(empty(chosen.shape(), g.dtype(), g.device()),
                            choose(is_chosen, whole / count, whole.constant(0)));
  };
  return differentiable({chosen, g}, forward, [axes](const Backward& b) {
    const Tensor total = sum(where(b.inputs[0], widened(b.grads[0]), 0), axes, true);
    return std::vector{Tensor(), total / sum(b.inputs[0], axes, true)};
  });
}

}  // namespace

Tensor share_among_extremes(Reduction reduction, const Tensor& x, const Tensor& g, const AxisList& axes) {
  return share_among(extremes_of(reduction, x, axes), g, axes);
}

Tensor products_of_others(const Tensor& x, const AxisList& axes) {
  if (x.size() == 0) return x;
  AxisList order;
  int64_t rows = 1;
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    if (std::ranges::find(axes, axis) != axes.end()) continue;
    order.push_back(axis);
    rows *= x.shape(axis);
  }
  order.insert(order.end(), axes.begin(), axes.end());
  AxisList inverse(order.size());
  for (int64_t i = 0; i < x.ndim(); ++i) inverse[order[i]] = i;
  const Tensor moved = permute(x, order);
  return permute(reshape(products_of_others_in_rows(reshape(moved, {rows, -1})), moved.shape()), inverse);
}

Tensor slopes_of_logsumexp(const Tensor& x, const AxisList& axes) {
  const auto forward = [&] {
    loop::Builder loop("logsumexp_backward", x.shape(), x.device(), axes);
    const Value value = loop.load(x).widened();
    const Value infinity = value.constant(std::numeric_limits<double>::infinity());
    const Value one = value.constant(1);
    const Value peak = reduce(Reduction::max, value);
    const Value weight = choose(apply("isinf", {peak}), apply("equal", {value, infinity}).to(value.dtype()),
                                apply("exp", {value - peak}));
    // The total is less than 1 only if there is no weight at all.
    return pointwise::write(empty(x.shape(), compute_dtype(x.dtype()), x.device()),
                            weight * (one / apply("maximum", {reduce(Reduction::sum, weight), one})));
  };
  return differentiable({x}, forward, [axes](const Backward& b) {
    const Tensor& y = b.outputs[0];
    const Tensor& g = b.grads[0];
    return std::vector{y * (g - sum(g * y, axes, true))};
  });
}

}  // namespace snug::detail
