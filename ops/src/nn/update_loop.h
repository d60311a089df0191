#pragma once

#include "loop/builder.h"

namespace snug::optim {

/// The update of one parameter. It is a single loop, so that each tensor is read once and written once even
/// when it runs eagerly.
class UpdateLoop {
 public:
  /// `enabled` is that of Optimizer::step.
  UpdateLoop(std::string name, const Tensor& parameter, Tensor enabled)
      : loop_(std::move(name), parameter.shape(), parameter.device()),
        dtype_(compute_dtype(parameter.dtype())),
        enabled_(std::move(enabled)) {}

  loop::Value load(const Tensor& t) { return loop_.load(t).to(dtype_); }

  void store(const Tensor& t, loop::Value value) {
    if (enabled_.defined()) value = loop::apply("where", {load(enabled_), value, load(t)});
    loop_.store(t, value);
  }

  void run() { loop_.run(); }

 private:
  loop::Builder loop_;
  DType dtype_;
  Tensor enabled_;
};

}  // namespace snug::optim
