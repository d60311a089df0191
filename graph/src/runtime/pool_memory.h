#pragma once

#include <snug/pool.h>

#include <mutex>
#include <vector>

#include "memory/arena.h"
#include "planner/planner.h"
#include "runtime/host_memory.h"
#include "runtime/output_cache.h"

namespace snug::detail {

/// What a pool's graphs share, and the account of it. The caller holds `mutex()` for everything but
/// `options()` and `device()`.
class PoolMemory {
 public:
  PoolMemory(Device device, const PoolOptions& options)
      : device_(device), options_(options), arena_(device, options.budget), outputs_(device), host_(device) {}

  Device device() const { return device_; }
  const PoolOptions& options() const { return options_; }
  /// Recursive, since the last copy of a graph may be dropped at any point.
  std::recursive_mutex& mutex() { return mutex_; }
  Arena& arena() { return arena_; }

  /// The least budgets with which the pool could take a step too.
  Need need() const;
  /// Makes room for a step, which must stay where it is until `remove`, and moves its state to the memory
  /// that it plans. Throws OutOfMemory, and is then unchanged.
  void add(const PlannedStep& step, const std::vector<StepInput>& inputs);
  void remove(const PlannedStep& step) noexcept;
  /// Null if the step has no temporaries in host memory.
  Buffer* host_arena_of(const PlannedStep& step) const { return host_.arena_of(step); }

  /// Buffers for the outputs of a replay of `step` on `inputs`, in the order of its plan.
  std::vector<OutputCache::BufferPtr> take_outputs(const PlannedStep& step,
                                                   const std::vector<Tensor>& inputs);

  /// Those for planning the next step, whose budget leaves room for later ones.
  PoolOptions next_options() const;

  /// As Pool's.
  void leave_room(int64_t bytes) { room_to_leave_ = bytes; }
  void release();
  void restore();
  void restore_arena();
  /// While the result lives, work that the pool cannot see may be using the arena, so none of it is given
  /// back.
  std::shared_ptr<const void> pin_arena() const { return pin_; }

  PoolStats stats() const;
  /// What the latest capture has left of the budget.
  int64_t spare_bytes() const { return options_.budget - stats().total - unclaimed_; }
  void count_driver_overhead(int64_t bytes) { driver_overhead_ += bytes; }

 private:
  int64_t need_with(const PlannedStep& step) const;
  /// The largest value of a member of Plan among the steps.
  int64_t largest(int64_t Plan::*bytes) const;
  /// The budget at which the same captures would work, if that of now leaves `step` a `need` that is over it.
  int64_t budget_for(const PlannedStep& step, int64_t need) const;
  void recount();
  bool is_pinned() const { return pin_.use_count() > 1; }

  Device device_;
  PoolOptions options_;
  std::recursive_mutex mutex_;
  Arena arena_;
  OutputCache outputs_;
  HostMemory host_;
  std::vector<const PlannedStep*> steps_;
  StorageSet state_;
  std::shared_ptr<const void> pin_ = std::make_shared<bool>();
  int64_t state_bytes_ = 0;
  int64_t arena_bytes_ = 0;
  int64_t driver_overhead_ = 0;
  int64_t unclaimed_ = 0;
  int64_t room_to_leave_ = 0;
};

}  // namespace snug::detail
