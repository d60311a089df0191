#pragma once

#include <snug/op.h>
#include <snug/step.h>

#include <functional>
#include <vector>

namespace snug {

struct ValueAndGrad {
  Tensor value;
  /// One for each tensor asked for, of its shape and dtype. Zeros if the value does not depend on it.
  std::vector<Tensor> grads;
};

/// Calls `loss`, which returns one real number, and differentiates it with respect to `tensors` as they were
/// at the call. It follows views, broadcasts and writes, and sums over all uses of a tensor. It works eagerly
/// and in a step, and may be nested. Throws ShapeError or TypeError for a loss or a tensor that cannot be
/// differentiated.
ValueAndGrad value_and_grad(const std::function<Tensor()>& loss, const std::vector<Tensor>& tensors,
                            CallSite = {});

/// A function's results, and products with its Jacobian.
struct JacobianProducts {
  std::vector<Tensor> values;
  std::vector<Tensor> products;
};

/// Calls `function` and takes a cotangent for each of its results back to `tensors`: the products are the
/// gradients of the sum of each result times its cotangent. Throws ShapeError unless the cotangents have the
/// results' shapes, TypeError as `value_and_grad` does, and Error in a sharded step.
JacobianProducts vjp(const std::function<std::vector<Tensor>()>& function, const std::vector<Tensor>& tensors,
                     const std::vector<Tensor>& cotangents, CallSite = {});

/// The derivative of each result of `function` as `tensors` move along `tangents`, which have their shapes.
/// It differentiates the backward pass, so each op must have a second derivative. Throws Error if the
/// tensors may share elements, as those of a broadcast do.
JacobianProducts jvp(const std::function<std::vector<Tensor>()>& function, const std::vector<Tensor>& tensors,
                     const std::vector<Tensor>& tangents, CallSite = {});

/// The same values, through which no gradient passes.
Tensor stop_gradient(const Arg& t);

namespace detail {
std::vector<Tensor> checkpoint_list(const std::function<std::vector<Tensor>()>& function);
}

/// Calls `function(inputs...)` and keeps none of its intermediate values for the gradient, which computes
/// them again instead, random ones included. `function` is called only once, and returns what a step may.
template <class Function, std::convertible_to<Tensor>... Inputs>
auto checkpoint(Function&& function, const Inputs&... inputs) {
  using Result = std::decay_t<decltype(function(inputs...))>;
  return detail::from_list<Result>(
      detail::checkpoint_list([&] { return detail::to_list(function(inputs...)); }));
}

}  // namespace snug
