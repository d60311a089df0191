#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "support/compare.h"
#include "support/tensors.h"

// One row for each op drives its checks of values, layouts, special values, compilation and gradients.

namespace snug::test {

using Tensors = std::vector<Tensor>;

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

struct Case {
  std::string name;
  std::function<Tensor(const Tensors&)> op;
  /// The first is the one for the example and for the layouts.
  std::vector<DType> dtypes;
  std::vector<Input> inputs;
  Example example;
  Tolerance tolerance;
  /// Elementwise ops share their addressing, so only some of them try each layout.
  bool tries_layouts = true;
  /// Whether an empty or a 0-d operand is as good as any.
  bool takes_any_shape = false;
  /// It is then checked, against finite differences, if it takes f64.
  bool has_gradient = true;
};

const std::vector<Case>& cases();

}  // namespace snug::test
