// What the host's `mask_at<Paired>(a, batch, head, query, key, lane)` reads its operands with. That function
// gives the mask at `key + lane`. If `Paired`, `key` is even and both lanes are asked for.
#pragma once

#include "attention/matrix.cuh"
#include "codegen/kernels/math.cuh"

// Positions past the end read the last ones. `Row` and `Column` are the strides, or -1 if only `view` knows
// them.
template <class Element, int Row, int Column, bool Paired>
DEVICE Element read_operand(const snug::attend::Arguments& a, const View& view, i64 batch, i64 head,
                            Index query, Index key, int lane) {
  const Matrix<Element> matrix(view, batch, head);
  const Element* row = matrix.data + min(query, Index(a.queries) - 1) * (Row < 0 ? view.row : Row);
  if constexpr (Paired) return load<2>(row + min(key, Index(a.keys) - 2))[lane];
  return row[min(key + lane, Index(a.keys) - 1) * (Column < 0 ? view.column : Column)];
}
