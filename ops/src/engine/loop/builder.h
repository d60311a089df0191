#pragma once

#include "loop/loop.h"

namespace snug::loop {

class Builder;

/// A value of the program that a Builder is making. A number beside it takes its dtype.
struct Value {
  Builder* builder;
  int id;

  DType dtype() const;
  Value to(DType other) const;
  /// In its compute dtype.
  Value widened() const { return to(compute_dtype(dtype())); }
  Value constant(Scalar number) const;
};

/// A row of the pointwise table, on values of one dtype.
Value apply(std::string_view op, const std::vector<Value>& args);
/// Over the builder's reduced axes, in the dtype of `x`. The result may be used at every point of its row.
Value reduce(Reduction reduction, Value x);
Value arg_reduce(Reduction reduction, Value x, Value position);

Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
inline Value operator+(Value a, Scalar b) { return a + a.constant(b); }
inline Value operator-(Value a, Scalar b) { return a - a.constant(b); }
inline Value operator*(Value a, Scalar b) { return a * a.constant(b); }
inline Value operator/(Value a, Scalar b) { return a / a.constant(b); }

/// Writes an op as one loop, which is one kernel even when it runs eagerly:
///
///   Builder loop("mean_square", x.shape(), x.device(), {last_axis});
///   const Value v = loop.load(x).widened();
///   loop.store(result, reduce(Reduction::sum, v * v) / count);
///   loop.run();
class Builder {
 public:
  Builder(std::string name, Shape shape, Device device, const std::vector<int64_t>& reduced_axes = {});
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// `t` is broadcast to the loop's shape.
  Value load(const Tensor& t);
  /// A kernel parameter, so that other values need no other kernel.
  Value constant(Scalar number, DType dtype);
  /// The row-major position of the point among the given axes.
  Value position(const std::vector<int64_t>& axes);
  /// The element of `table` at `index` of its last axis. Its other axes are broadcast to the loop's shape.
  Value gather(const Tensor& table, Value index, bool wraps = true);
  /// The element of an indexed operand at the values of these instructions.
  Value gather(const Access& table, std::vector<int> indices, bool wraps = true);
  /// Casts to the dtype of `t`, which has the loop's shape, or that with 1 on the reduced axes. It may
  /// overlap an input only by being the same view.
  void store(const Tensor& t, Value value);

  void set_plain_reference(PlainReference reference) { loop_.plain_reference = reference; }
  /// Does nothing if the shape is empty.
  void run();
  /// For an op that launches it itself.
  Node node() const { return loop_.to_node({}); }

  Value add(Instruction instruction) { return {this, loop_.program.add(std::move(instruction))}; }
  /// If so, a reduction has nothing to do.
  bool has_rows_of_one() const { return !loop_.reduces(); }
  DType dtype(int id) const { return loop_.program.code[id].dtype; }

 private:
  Loop loop_;
  Device device_;
};

}  // namespace snug::loop
