#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "support/compare.h"
#include "support/tensors.h"

// One row for each op drives its checks of values, layouts, special values, compilation, gradients and large
// sizes, and the comparison of its reference with other libraries.

namespace snug::test {

using Tensors = std::vector<Tensor>;
using CaseOp = std::function<Tensor(const Tensors&)>;

struct Input {
  Shape shape;
  Range range;
  /// If it does not follow the case's dtype, as for indices. It then has no special values and no gradient.
  std::optional<DType> dtype;
};

/// Values known from outside snug, which check the reference itself.
struct Example {
  /// Each is one axis, unless `shapes` has its shape.
  std::vector<std::vector<double>> inputs;
  std::vector<double> expected;
  std::vector<Shape> shapes;
};

/// A problem of any size whose answer follows from the reference's answer to a small one.
struct Growth {
  /// Stands for the size that grows, in `shapes`.
  static constexpr int64_t n = -1;

  enum class Kind : uint8_t {
    /// The inputs repeat along the axis, and so does the result.
    repeating,
    /// The inputs repeat, and the small result is found at equal steps, as in a spectrum.
    harmonic,
    /// The inputs are `fill` but for a few windows, and the result is read in the same windows. An input of
    /// indices that does not grow holds positions on the axis.
    scattered,
    /// The same inputs, and a result that is read at its end.
    sorted,
    /// The result depends on the position, so `verify` runs the reference on samples.
    verified,
  };

  Kind kind = Kind::repeating;
  std::vector<Shape> shapes;
  double fill = 0;
  /// Whether the result holds positions on the axis.
  bool gives_positions = false;
  /// In place of the case's op, if that does not suit the kind.
  CaseOp op;

  Growth as(CaseOp other) && {
    op = std::move(other);
    return std::move(*this);
  }
  Growth of_positions() && {
    gives_positions = true;
    return std::move(*this);
  }
};

struct Case {
  std::string name;
  CaseOp op;
  /// The first is the one for the example and for the layouts.
  std::vector<DType> dtypes;
  std::vector<Input> inputs;
  /// A random op has none.
  Example example;
  Tolerance tolerance;
  /// Elementwise ops share their addressing, so only some of them compile a kernel for each layout.
  bool tries_layouts = true;
  /// Whether an empty or a 0-d operand is as good as any.
  bool takes_any_shape = false;
  /// It is then checked, against finite differences, if it takes f64.
  bool has_gradient = true;
  /// If not, asking for one throws.
  bool has_second_gradient = true;
  bool is_elementwise = false;
  /// If a GPU may hand it to cuFFT or cuDNN, its family's tests emulate and compile its kernels. How far a
  /// NaN spreads is then the library's choice.
  bool calls_library = false;
  /// How often it rounds values on their way to the operands' dtype, as tensor cores need.
  double inner_roundings = 0;
  /// Whether it takes values whose squares overflow.
  bool takes_huge_values = true;

  /// Many short rows, and one long axis.
  Growth rows, line;
  /// By default f16, else i8, else the first.
  std::optional<DType> large_dtype;

  /// For an elementwise op that NumPy and SciPy do not have by name: its formula in Python, from `a` and `b`
  /// and their modules `np` and `special`.
  std::string numpy;

  Case in_numpy(std::string formula) &&;
  Case large(Growth many_rows, Growth one_line, std::optional<DType> dtype = {}) &&;
  Tolerance tolerance_in(DType dtype) const;
};

const std::vector<Case>& cases();

/// The cases that are `wanted`, as parameters of a test.
std::vector<const Case*> cases_where(bool (*wanted)(const Case&) = nullptr);
void PrintTo(const Case* row, std::ostream* out);

/// Uniform values on the CPU: of one input at any shape, and of all.
Tensor sample_of(const Input& input, const Shape& shape, DType dtype);
Tensors samples(const Case& row, DType dtype);

/// For an elementwise op, each pair of special values. For the others, one that is not finite here and there.
Tensors with_special_values(const Case& row, DType dtype);
bool takes_special_values(const Case& row, DType dtype);

bool is_differentiable(const Case& row);

/// Inputs at which a derivative is easily wrong, by name. For an elementwise op they are the special values.
/// For the others the first input has zeros, ties, a large offset, infinities or the dtype's extremes.
std::vector<std::pair<std::string, Tensors>> hard_points(const Case& row, DType dtype);

/// The inputs that have a gradient.
Tensors variables_of(const Case& row, const Tensors& inputs);

/// The inputs, then a weight for each element of the result, then a direction for each input that has a
/// gradient.
Tensors with_weights_and_directions(const Case& row, Tensors inputs);

/// Of `sum(op(inputs) * weights)`: the gradient for each of the n inputs that have one, and then for each of
/// those the n gradients of its product with its direction, if the case has second ones.
Tensors derivatives(const Case& row, const Tensors& inputs_weights_and_directions);

Tolerance tolerance_of_derivative(const Case& row, const Tensor& expected);

}  // namespace snug::test
