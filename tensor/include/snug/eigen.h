#pragma once

#include <snug/interop.h>

#include <Eigen/Core>

// CPU tensors as Eigen maps and back, without a copy. <snug/snug.h> leaves this out, as Eigen is slow to
// compile.

namespace snug {

template <Number T>
using EigenMap = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>,
                            Eigen::Unaligned, Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>>;

/// The elements of a tensor of two axes, or of one as a column. The map is valid while the tensor's storage
/// lives. Throws Error, TypeError or ShapeError unless it is such a tensor of `T` on the CPU.
template <Number T>
EigenMap<T> as_eigen(const Tensor& t, CallSite = {}) {
  if (!t.device().is_cpu())
    throw Error(fmt::format("as_eigen: the tensor is on {}, not the CPU", t.device()));
  if (t.dtype() != dtype_of<T>())
    throw TypeError(fmt::format("as_eigen: {} does not hold {}", t.spec(), dtype_of<T>()));
  if (t.ndim() != 1 && t.ndim() != 2)
    throw ShapeError(fmt::format("as_eigen: {} is no matrix or vector", t.spec()));
  const bool is_matrix = t.ndim() == 2;
  return {static_cast<T*>(t.data()),
          t.shape(0),
          is_matrix ? t.shape(1) : 1,
          {t.strides()[0], is_matrix ? t.strides()[1] : 1}};
}

/// The elements of a matrix, an array, a map or a block, which must outlive the tensor. A type that is a
/// vector gives one axis.
template <class Dense>
Tensor from_eigen(Dense& dense, CallSite site = {}) {
  constexpr DType dtype = dtype_of<typename Dense::Scalar>();
  if constexpr (Dense::IsVectorAtCompileTime) {
    return from_pointer(dense.data(), {{dense.size()}, dtype}, Device::cpu(),
                        {.strides = Strides{dense.innerStride()}}, site);
  } else {
    return from_pointer(dense.data(), {{dense.rows(), dense.cols()}, dtype}, Device::cpu(),
                        {.strides = Strides{dense.rowStride(), dense.colStride()}}, site);
  }
}

}  // namespace snug
