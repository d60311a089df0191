#include "loss/labels.h"

#include <snug/views.h>

#include "operand_dtypes.h"
#include "reduce/row_math.h"

namespace snug::loss {

using loop::apply;
using loop::Reduction;
using loop::Value;

void Labels::check(const Tensor& labels, const Tensor& rows, std::string_view op) {
  detail::require_integers(labels.dtype(), op, "labels");
  if (rows.ndim() == 0 || labels.shape() != Shape(rows.shape().begin(), rows.shape().end() - 1)) {
    throw ShapeError(fmt::format("{}: the labels {} must have all but the last axis of {}", op,
                                 format_shape(labels.shape()), format_shape(rows.shape())));
  }
}

Value Labels::counts(loop::Builder& loop) const {
  const Value label = loop.load(column).to(i64);
  return apply("not_equal", {label, label.constant(ignored)});
}

Value Labels::checked(loop::Builder& loop, int64_t classes) const {
  // Looking a label up in a table that repeats it for each class gives the label, and checks it.
  Shape table = column.shape();
  table.push_back(classes);
  const Value label = loop.load(column).to(i64);
  const Value index = choose(counts(loop), label, label.constant(0));
  return loop.gather(broadcast_to(expand_dims(column, -1), table), index, /*wraps=*/false).to(i64);
}

Tensor share_of_mean(const Labels& labels, int64_t classes, DType dtype, const std::string& op) {
  const Tensor& column = labels.column;
  const Tensor share = empty(Shape(column.ndim(), 1), dtype, column.device());
  loop::Builder loop(op, column.shape(), column.device(), Axes().resolve(column.ndim(), op));

  const Value label = labels.checked(loop, classes);
  const Value count =
      reduce(Reduction::sum, apply("not_equal", {label, label.constant(labels.ignored)}).to(i64));
  loop.store(share, apply("reciprocal", {apply("maximum", {count, count.constant(1)}).to(dtype)}));
  loop.run();
  return reshape(share, {});
}

}  // namespace snug::loss
