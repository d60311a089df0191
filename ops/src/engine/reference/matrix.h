#pragma once

#include <snug/tensor.h>

#include <Eigen/Core>

namespace snug::reference {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// A host tensor with its first axis as the rows, and the others, of which there must be one, as the columns.
Matrix load_matrix(const Tensor& t);
/// The inverse, which rounds to the dtype of `t`.
void store_matrix(const Tensor& t, const Matrix& values);

/// `a * b`. Eigen's product takes long to compile, so it is compiled once.
Matrix product(const Matrix& a, const Matrix& b);

}  // namespace snug::reference
