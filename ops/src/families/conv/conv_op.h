#pragma once

#include "conv/problem.h"
#include "image_op.h"

namespace snug::conv {

/// One pass of a convolution, on operands of one dtype, none of which is empty.
class ConvOp final : public detail::ImageOp {
 public:
  explicit ConvOp(const Settings& settings) : settings_(settings) {}

  std::string name() const override;
  void reference(const Operands& host) const override;
  int64_t workspace(const Operands& operands, const WorkspaceLimits& limits) const override;
  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override;
  std::string cache_key() const override;
  std::vector<ParallelAxis> parallel_axes(const Operands& operands) const override;
  std::vector<ParallelAxis> summed_axes(const Operands& operands) const override;
  double relative_error(const Operands& operands) const override;
  double reference_cost(const Operands& operands) const override;
  double flops(const Operands& operands) const override;
  bool prefers_channels_last(const Operands& operands) const override;
  KernelEstimate kernel_estimate(const Operands& operands) const override;

 private:
  Settings settings_;
};

}  // namespace snug::conv
