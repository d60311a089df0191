#pragma once

#include <snug/pool.h>

#include "comm/participation.h"
#include "planner/planner.h"

namespace snug::detail {

/// Makes a capture succeed on all ranks or on none. It goes in rounds, in each of which every rank speaks
/// once, so one that fails takes its next turn with its error. It does nothing unless the step communicates.
class Agreement {
 public:
  /// Calls `capture`, which traces a step and then calls the two functions below in their order.
  AnyGraph guard(const std::function<AnyGraph()>& capture);

  /// Throws RankError unless all ranks have the same collectives. Returns the plan with the deepest prefetch
  /// that fits on all of them, since that sets the order of the collectives.
  PlannedStep settle(PlannedStep in_line, int64_t most_prefetch, const Need& need);
  /// Waits until every rank has its memory and its kernels. After this, NCCL may be called.
  void conclude();

  /// Null unless the step communicates.
  const std::shared_ptr<comm::Group>& group() const { return participation_.group(); }

 private:
  std::vector<std::string> round(const std::string& text);
  void require_same_collectives(const Ir& ir);

  comm::Participation participation_;
  /// Whether the others are no longer listening.
  bool is_over_ = false;
};

}  // namespace snug::detail
