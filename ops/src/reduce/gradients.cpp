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

}  // namespace

Tensor share_among_extremes(Reduction reduction, const Tensor& x, const Tensor& g, const AxisList& axes) {
  // One loop finds the extreme, its ties and their number, so all three are of the same computation of `x`.
  const auto forward = [&] {
    Tensor result = empty(x.shape(), g.dtype(), x.device());
    loop::Builder loop(reduction == Reduction::max ? "max_backward" : "min_backward", x.shape(), x.device(),
                       axes);
    const Value value = loop.load(x).widened();
    const Value is_extreme =
        apply("bitwise_or", {apply("equal", {value, reduce(reduction, value)}), apply("isnan", {value})});
    const Value whole = loop.load(g).widened();
    const Value ties = reduce(Reduction::sum, is_extreme.to(i64)).to(whole.dtype());
    loop.store(result, choose(is_extreme, whole / ties, whole.constant(0)));
    loop.run();
    return result;
  };
  return differentiable({x, g}, forward, [reduction, axes](const Backward& b) {
    const Tensor shares = share_among_extremes(reduction, b.inputs[0], ones_like(widened(b.inputs[1])), axes);
    return std::vector{Tensor(), where(shares == 0, 0, b.grads[0] * shares)};
  });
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
    Tensor result = empty(x.shape(), compute_dtype(x.dtype()), x.device());
    loop::Builder loop("logsumexp_backward", x.shape(), x.device(), axes);
    const Value value = loop.load(x).widened();
    const Value infinity = value.constant(std::numeric_limits<double>::infinity());
    const Value one = value.constant(1);
    const Value peak = reduce(Reduction::max, value);
    const Value weight = choose(apply("isinf", {peak}), apply("equal", {value, infinity}).to(value.dtype()),
                                apply("exp", {value - peak}));
    // The total is less than 1 only if there is no weight at all.
    loop.store(result, weight * (one / apply("maximum", {reduce(Reduction::sum, weight), one})));
    loop.run();
    return result;
  };
  return differentiable({x}, forward, [axes](const Backward& b) {
    const Tensor& y = b.outputs[0];
    const Tensor& g = b.grads[0];
    return std::vector{y * (g - sum(g * y, axes, true))};
  });
}

}  // namespace snug::detail
