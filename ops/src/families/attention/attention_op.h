#pragma once

#include "attention/problem.h"
#include "fusion/heavy_op.h"

namespace snug::attend {

/// Either pass of attention, on the operands that Problem lists.
class AttentionOp final : public loop::HeavyOp {
 public:
  explicit AttentionOp(const Settings& settings) : settings_(settings) {}

  std::string name() const override;
  void reference(const Operands& host) const override;
  int64_t workspace(const Operands& operands, const WorkspaceLimits& limits) const override;
  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override;
  std::string cache_key() const override;
  std::vector<ParallelAxis> parallel_axes(const Operands& operands) const override;
  double relative_error(const Operands& operands) const override;
  double reference_cost(const Operands& operands) const override;
  double flops(const Operands& operands) const override;
  KernelEstimate kernel_estimate(const Operands& operands) const override;
  KernelEstimate fused_estimate(const loop::Fused& fused) const override;
  std::unique_ptr<Launch> prepare_fused(const loop::Fused& fused, const Target& target) const override;
  std::optional<size_t> repeated_input(const Operands& operands) const override;
  /// Computes its mask, and takes over a copy of a result, such as the one that joins d_q, d_k and d_v in one
  /// buffer.
  std::optional<Node> lower(loop::Fused fused) const override;

 private:
  Settings settings_;
};

}  // namespace snug::attend
