#pragma once

#include "attention/arguments.cuh"
#include "jit/kernels/prelude.cuh"

using snug::attend::View;

// One head of an operand.
template <class Element>
struct Matrix {
  Element* data;
  i64 row_stride, column_stride;

  DEVICE Matrix(const View& view, i64 batch, i64 head)
      : data(static_cast<Element*>(view.data) + batch * view.batch + head * view.head),
        row_stride(view.row),
        column_stride(view.column) {}

  DEVICE Element& operator()(i64 row, i64 column = 0) const {
    return data[row * row_stride + column * column_stride];
  }
};
