#pragma once

#include <optional>

#include "loop/builder.h"

namespace snug::optim {

/// The update of one parameter. It is a single loop, so that each tensor is read once and written once even
/// when it runs eagerly.
class UpdateLoop {
 public:
  /// `steps` and `enabled` are the optimiser's.
  UpdateLoop(std::string op, std::string_view parameter_name, const Tensor& parameter, Tensor steps,
             Tensor enabled);

  loop::Value load(const Tensor& t) { return loop_.load(t).to(dtype_); }
  /// Rounds stochastically to a 16-bit `t`, so that changes smaller than one of its steps add up.
  void store(const Tensor& t, loop::Value value);
  void run() { loop_.run(); }

 private:
  /// It depends on the parameter's name, the element and the step alone. So a run repeats, resumes and shards
  /// bit for bit, and draws nothing from the user's generator.
  loop::Value dither();

  loop::Builder loop_;
  DType dtype_;
  Tensor parameter_;
  int32_t salt_;
  Tensor steps_;
  Tensor enabled_;
  std::optional<loop::Value> dither_;
};

}  // namespace snug::optim
