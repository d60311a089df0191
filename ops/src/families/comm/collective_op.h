#pragma once

#include <snug/op.h>

#include "comm/group.h"

namespace snug::comm {

/// A collective as an Op, with one contiguous input and one contiguous output.
class CollectiveOp final : public Op {
 public:
  enum class Timing : uint8_t {
    in_line,
    /// Its node only starts it. A node of `wait_for` must follow before anything reads its output or writes
    /// to either operand.
    beside,
    /// The planner may move and repeat it, as it does other ops. All ranks must then arrive at one plan.
    free,
  };

  CollectiveOp(std::shared_ptr<Group> group, Collective collective, Timing timing = Timing::in_line);

  std::shared_ptr<const Op> with(Timing timing) const {
    return std::make_shared<CollectiveOp>(group_, collective_, timing);
  }

  /// Null for any other op.
  static const CollectiveOp* of(const Node& node) { return dynamic_cast<const CollectiveOp*>(node.op.get()); }
  /// The end of a collective that runs beside other work. It touches the operands, which keeps them alive.
  static Node wait_for(const Node& started);

  const Collective& collective() const { return collective_; }
  /// What must be the same on every rank, such as "all_gather of f32 (12,)".
  std::string signature(const Operands& operands) const;
  /// What this rank sends if the ranks form a ring, and about what it receives.
  int64_t sent_bytes(const Operands& operands) const;

  std::string name() const override;
  void reference(const Operands& host) const override;
  std::unique_ptr<Launch> prepare(const Operands& operands, const Target& target) const override;
  bool has_side_effects() const override { return communicates(); }
  bool communicates() const override { return timing_ != Timing::free; }
  KernelEstimate kernel_estimate(const Operands& /*operands*/) const override { return {"NCCL"}; }

  /// Where a launch leaves the point at which the collective ends, for the launch that waits.
  struct Flight;

 private:
  std::shared_ptr<Group> group_;
  Collective collective_;
  Timing timing_;
  /// Null unless it runs beside other work.
  std::shared_ptr<Flight> flight_;
};

void run_collective(const std::shared_ptr<Group>& group, const Collective& collective, const Tensor& input,
                    const Tensor& output);

}  // namespace snug::comm
