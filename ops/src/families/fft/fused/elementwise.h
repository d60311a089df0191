#pragma once

#include <optional>

#include "loop/loop.h"

namespace snug::fourier {

/// The elementwise ops on one side of a convolution: a program with one result, over some tensors of one
/// shape. After a convolution, the program also has the convolution's own result, as one more input.
class Elementwise {
 public:
  /// Passes one tensor on.
  static Elementwise before(DType dtype);
  /// Rounds the convolution's result from `real` to `dtype`.
  static Elementwise after(DType real, DType dtype);

  /// The input number of the convolution's result.
  static constexpr int convolved = -2;

  const loop::Program& program() const { return program_; }
  int tensors() const { return tensors_; }
  DType dtype() const { return program_.code[program_.results[0]].dtype; }
  /// The ops that were absorbed.
  const std::vector<std::string>& names() const { return names_; }
  /// The coarsest rounding on the way to the result, that to the result itself aside.
  double inner_rounding() const;

  /// With its tensor `input` computed by `producer`, whose inputs take that tensor's place in the order.
  Elementwise with_producer(int input, const loop::Loop& producer) const;
  /// With its result passed to `consumer` as `input`. The consumer's other inputs come last.
  Elementwise with_consumer(const loop::Loop& consumer, int input) const;

  /// Runs it on the CPU. `result` is the convolution's, if there is one.
  void evaluate(std::span<const Tensor> tensors, const Tensor& result, const Tensor& output) const;

 private:
  int load(int input, DType dtype);
  /// Appends `program`, with `input` giving the value of each load, and returns the number of its result.
  int append(const loop::Program& program, const std::function<int(int input, DType dtype)>& input);

  loop::Program program_;
  int tensors_ = 0;
  std::vector<std::string> names_;
};

}  // namespace snug::fourier
