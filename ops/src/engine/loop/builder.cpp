#include "loop/builder.h"

#include <snug/views.h>

namespace snug::loop {

using Code = Instruction::Code;

DType Value::dtype() const { return builder->dtype(id); }

Value Value::to(DType other) const {
  return other == dtype() ? *this : builder->add({Code::cast, other, {id}});
}

Value Value::constant(Scalar number) const { return builder->constant(number, dtype()); }

Value apply(std::string_view op, const std::vector<Value>& args) {
  const pointwise::Row& row = pointwise::row(op);
  Instruction instruction{
      .code = Code::apply, .dtype = pointwise::result_dtype(row, args.at(0).dtype()), .op = &row};
  for (const Value& arg : args) {
    if (arg.dtype() != args[0].dtype()) {
      throw TypeError(
          fmt::format("{} in a loop: its values are {} and {}", op, args[0].dtype(), arg.dtype()));
    }
    instruction.args.push_back(arg.id);
  }
  return args[0].builder->add(std::move(instruction));
}

Value reduce(Reduction reduction, Value x) {
  if (x.builder->has_rows_of_one()) return x;
  return x.builder->add({.code = Code::reduce, .dtype = x.dtype(), .args = {x.id}, .reduction = reduction});
}

Value arg_reduce(Reduction reduction, Value x, Value position) {
  if (x.builder->has_rows_of_one()) return position;
  return x.builder->add(
      {.code = Code::reduce, .dtype = i64, .args = {x.id, position.id}, .reduction = reduction});
}

Value operator+(Value a, Value b) { return apply("add", {a, b}); }
Value operator-(Value a, Value b) { return apply("subtract", {a, b}); }
Value operator*(Value a, Value b) { return apply("multiply", {a, b}); }
Value operator/(Value a, Value b) { return apply("divide", {a, b}); }

Builder::Builder(std::string name, Shape shape, Device device, const std::vector<int64_t>& reduced_axes)
    : loop_{.names = {std::move(name)}, .shape = std::move(shape)}, device_(device) {
  loop_.reduced.resize(loop_.shape.size());
  for (const int64_t given : reduced_axes) {
    const int64_t axis = normalize_axis(given, std::ssize(loop_.shape), loop_.names[0]);
    loop_.reduced[axis] = loop_.shape[axis] != 1;
  }
}

Value Builder::load(const Tensor& t) {
  const int input = loop_.add_input(Access::of(broadcast_to(t, loop_.shape)));
  return add({.code = Code::load, .dtype = t.dtype(), .input = input});
}

Value Builder::constant(Scalar number, DType dtype) {
  return load(Storage::immediate(number, dtype, device_));
}

Value Builder::position(const std::vector<int64_t>& axes) {
  Shape counted(loop_.shape.size(), 1);
  for (const int64_t given : axes) {
    const int64_t axis = normalize_axis(given, std::ssize(counted), loop_.names[0]);
    counted[axis] = loop_.shape[axis];
  }
  return load(Storage::iota(counted, device_));
}

Value Builder::gather(const Tensor& table, Value index, bool wraps) {
  Access access = Access::of_table(table, table.shape().size() - 1);
  const Shape others(table.shape().begin(), table.shape().end() - 1);
  if (broadcast_shapes(loop_.shape, others, loop_.names[0]) != loop_.shape) {
    throw ShapeError(fmt::format("{}: cannot broadcast {} to {}", loop_.names[0], format_shape(others),
                                 format_shape(loop_.shape)));
  }
  access.strides.insert(access.strides.begin(), loop_.shape.size() - others.size(), 0);
  return gather(access, {index.to(i64).id}, wraps);
}

Value Builder::gather(const Access& table, std::vector<int> indices, bool wraps) {
  return add({.code = Code::gather,
              .dtype = table.dtype,
              .args = std::move(indices),
              .input = loop_.add_input(table),
              .wraps = wraps});
}

void Builder::store(const Tensor& t, Value value) {
  loop_.program.results.push_back(value.to(t.dtype()).id);
  loop_.outputs.push_back(Access::of(broadcast_to(t, loop_.shape)));
}

void Builder::run() {
  if (element_count(loop_.shape) == 0) return;
  Node node = loop_.to_node({});
  snug::run(std::move(node.op), std::move(node.inputs), std::move(node.outputs));
}

}  // namespace snug::loop
