#pragma once

#include "sweep/forms.h"

namespace bench::sweep {

/// A view of a flat array of uniform values.
struct Input {
  snug::DType dtype;
  snug::Layout layout;
  snug::test::Range range;
};

/// One op, in one dtype, at one shape and layout.
struct Cell {
  /// Such as "softmax_rows/bf16/odd".
  std::string name;
  const snug::test::Case* row;
  std::vector<Input> inputs;
};

/// The cells of every row of the table of cases.
std::vector<Cell> grid(Scale scale);

/// Its line in grid.txt: the name, the family and the shapes.
std::string to_string(const Cell& cell);

}  // namespace bench::sweep
