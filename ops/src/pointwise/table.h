#pragma once

#include <snug/tensor.h>

#include <array>
#include <complex>
#include <string_view>
#include <vector>

namespace snug::pointwise {

/// What a derivative is written in: the operands, the result, and the gradient of the result.
struct Point {
  Tensor a, b, c;
  Tensor y;
  Tensor g;
};

/// An op on up to three arrays of one of the host's wide types.
template <class T>
using HostFunction = void (*)(const std::array<const T*, 3>& operands, T* result, int64_t count);

/// An op takes the kinds of dtype for which it has a reference. Integers become f32 if it has only a real
/// one.
struct Reference {
  HostFunction<double> real = nullptr;
  HostFunction<int64_t> integer = nullptr;
  HostFunction<std::complex<double>> complex = nullptr;
};

enum class Result : uint8_t { same, logical, real };

/// One elementwise op. All its operands have one dtype.
struct Row {
  std::string_view name;
  /// CUDA C++ in `a`, `b` and `c`, which are of the type `T`: f64, f32, i64, i32 or c64.
  std::string_view device;
  Reference reference;
  /// The gradient for each operand. A null one is zero.
  std::array<Tensor (*)(const Point&), 3> gradients{};
  /// Roughly, instructions for an element: fusion repeats cheap ops, and stores the results of dear ones.
  int cost = 1;
  Result result = Result::same;
};

/// Throws Error if there is none of that name.
const Row& row(std::string_view name);

/// Promotes and broadcasts the operands, and runs the op. If `into` is defined, the result is written there.
Tensor apply(std::string_view name, const std::vector<Operand>& operands, const Tensor& into = {});

DType result_dtype(const Row& op, DType operands);

/// A number as a 0-d tensor for a generated kernel that works on `dtype`. Throws TypeError if it does not
/// fit.
Tensor immediate_for(Scalar value, DType dtype, Device device, std::string_view op);

}  // namespace snug::pointwise
