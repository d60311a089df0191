#pragma once

#include <snug/op.h>

#include <array>
#include <string>
#include <type_traits>

// A user's own ops. Their CUDA C++ is compiled by NVRTC on first use, and cached on disk like snug's.

namespace snug {

/// An elementwise op on one to three floating tensors, which are promoted and broadcast. It fuses as snug's
/// own do.
///
///   const PointwiseOp mish("mish", "a * tanh(log1p(exp(a)))", [](double a) { ... });
///   Tensor y = mish(x);
class PointwiseOp {
 public:
  /// `expression` is in `a`, `b` and `c`, of the type `T`: double for f64, and otherwise float. `reference`
  /// is the same for the CPU and for `verify`, as a lambda of doubles that captures nothing. Without
  /// `gradient`, value_and_grad refuses the op. Throws Error if `name` already means another PointwiseOp.
  template <class Reference>
  requires std::is_empty_v<Reference> && std::is_default_constructible_v<Reference> PointwiseOp(
      std::string name, const std::string& expression, Reference /*reference*/, GradientRule gradient = {})
      : name_(std::move(name)), arity_(arity<Reference>), gradient_(std::move(gradient)) {
    define(expression, [](const std::array<const double*, 3>& x, double* result, int64_t count) {
      [&]<size_t... operand>(std::index_sequence<operand...>) {
        for (int64_t i = 0; i < count; ++i) result[i] = Reference{}(x[operand][i]...);
      }
      (std::make_index_sequence<arity<Reference>>{});
    });
  }

  /// Throws Error if the number of operands is not that of the reference.
  Tensor operator()(const Arg& a) const { return apply({a}); }
  Tensor operator()(const Arg& a, const Tensor& b) const { return apply({a, b}); }
  Tensor operator()(const Arg& a, const Tensor& b, const Tensor& c) const { return apply({a, b, c}); }

 private:
  using HostFunction = void (*)(const std::array<const double*, 3>&, double*, int64_t);
  template <class Reference>
  static constexpr size_t arity = std::is_invocable_v<Reference, double>           ? 1
                                  : std::is_invocable_v<Reference, double, double> ? 2
                                                                                   : 3;

  void define(const std::string& expression, HostFunction reference) const;
  Tensor apply(const std::vector<Tensor>& operands) const;

  std::string name_;
  size_t arity_;
  GradientRule gradient_;
};

/// One launch of an `extern "C" __global__` function. Its parameters are a pointer to the first element of
/// each input and then of each output; the workspace, if the op asks for one; and each of `numbers`, as a
/// 64-bit integer.
struct KernelCall {
  /// It may use the dtypes' names as types, and `cast<To>(x)` between them. It can include no header of CUDA.
  std::string source;
  std::string name;
  int64_t blocks = 1;
  int threads = 256;
  int64_t shared_bytes = 0;
  std::vector<int64_t> numbers;
};

/// What Op::prepare returns for an op that is one kernel. Throws CudaError, with the compiler's log, if the
/// source does not compile or the function takes other parameters, and Error for a launch past a GPU's
/// limits.
std::unique_ptr<Launch> prepare_kernel(const KernelCall& call, const Operands& operands,
                                       const Target& target);

}  // namespace snug
