#pragma once

#include <snug/op.h>

#include "comm/group.h"

namespace snug::comm {

/// What a plan needs to know of an op that exchanges data with other ranks. It has one contiguous input and
/// one contiguous output.
class CommunicatingOp : public Op {
 public:
  enum class Timing : uint8_t {
    in_line,
    /// Its node only starts it. A node of `wait_for` must follow before anything reads its output or writes
    /// to either operand.
    beside,
    /// The planner may move and repeat it, as it does other ops. All ranks must then arrive at one plan.
    free,
  };

  /// Null for any other op.
  static const CommunicatingOp* of(const Node& node) {
    return dynamic_cast<const CommunicatingOp*>(node.op.get());
  }

  virtual std::shared_ptr<const Op> with(Timing timing) const = 0;
  /// The end of its node, if that runs beside other work. It touches the operands, which keeps them alive.
  virtual Node wait_for(const Node& started) const = 0;

  /// Whether it only puts the ranks' inputs together, and whether those are the shards of a tensor.
  virtual bool gathers() const = 0;
  virtual bool gathers_shards() const = 0;
  /// Whether its output differs between ranks.
  virtual bool scatters() const = 0;
  /// What must be the same on every rank, such as "all_gather of f32 (12,)".
  virtual std::string signature(const Operands& operands) const = 0;
  /// What this rank sends if the ranks form a ring, and about what it receives.
  virtual int64_t sent_bytes(const Operands& operands) const = 0;
};

void run_collective(const std::shared_ptr<Group>& group, const Collective& collective, const Tensor& input,
                    const Tensor& output);

}  // namespace snug::comm
