#pragma once

#include <snug/autograd.h>

namespace snug::detail {

/// What value_and_grad tells a tracer under which each rank has a part of the batch, so that it gives the
/// loss and the gradients of the whole batch.
class GradientSharing {
 public:
  virtual ~GradientSharing() = default;

  /// Returns the gradient of the whole batch's loss with respect to this rank's `loss`.
  virtual Tensor begin_backward(const Tensor& loss) = 0;
  /// The ops from here on only put gradients in their final form.
  virtual void end_backward() = 0;
  virtual void combine(ValueAndGrad& result, const std::vector<Tensor>& tensors) = 0;
};

}  // namespace snug::detail
