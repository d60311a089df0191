#pragma once

#include "ops/cases.h"

namespace snug::test {

/// A case's op on inputs that are made on a device, at a size where its largest operand passes a mark.
class GrownCase {
 public:
  /// With a `mark` of 0 it is only a few times the small problem.
  GrownCase(const Case& row, const Growth& growth, int64_t mark);

  /// Of the inputs that follow the case's dtype.
  DType dtype() const { return dtype_; }

  /// Runs it and compares the result with what follows from the reference. Throws OutOfMemory.
  testing::AssertionResult check(Device device, bool captured) const;
  /// Compiles the kernels of `check` into the disk cache, and takes no memory for its tensors.
  void compile(Device gpu, bool captured) const;

 private:
  /// A part of the result, and what it should be.
  struct Part {
    std::string where;
    Tensor got;
    Tensor expected;
  };

  bool is_scattered() const;
  Tensors small_inputs() const;
  Tensor grown(const Tensor& small, const Shape& pattern, Device device) const;
  Tensors grown(Device device) const;
  /// Positions on the small axis, as positions on the long one.
  Tensor far_positions(const Tensor& near) const;
  std::vector<Part> parts(const Tensor& result) const;
  std::vector<Part> periods(const Tensor& result, int64_t axis) const;

  const Case& row_;
  const Growth& growth_;
  CaseOp op_;
  DType dtype_;
  int64_t mark_;
  int64_t small_length_;
  int64_t length_ = 0;
  bool result_grows_ = false;
  /// Where the windows start on the long axis.
  std::vector<int64_t> starts_;
  Tensors small_;
  Tensor expected_;
};

}  // namespace snug::test
