#pragma once

#include "codegen/plane.h"

namespace snug::codegen {

/// How often a reducing loop goes over each row.
struct Passes {
  explicit Passes(const loop::Loop& loop);

  /// Pass `p`, counted from 1, accumulates the reductions of stage `p`.
  int reducing = 0;
  /// The pass that stores the outputs with a value at every point, or 0. It is the last, so they may
  /// overwrite inputs.
  int storing = 0;

  int count() const { return std::max(reducing, storing); }
  /// For each instruction of the same loop, whether the pass computes or uses it.
  std::vector<bool> needed_in(int pass, const loop::Loop& loop) const;
};

/// How the threads of a reducing kernel cover its plane, whose columns are the reduced axes.
struct ReductionSchedule {
  /// Where a row waits between passes.
  enum class Keep : uint8_t { registers, shared_memory, nowhere };

  /// The direction in which memory is contiguous. Neighbouring threads, and a thread's lanes, lie along it.
  Direction direction = Direction::columns;
  int lanes = 1;
  int row_threads = 1;
  int column_threads = 1;
  /// The vectors that a thread loads before it uses any.
  int64_t vectors = 1;
  /// How many of those are in the row for every thread and every length that a generic kernel serves.
  int64_t sure_vectors = 0;
  Keep keep = Keep::nowhere;
  /// Whether registers also keep the inputs that all rows share, so that no pass waits for memory again.
  bool holds_all = false;
  /// Whether each thread has whole rows, which lie one after the other in memory. A warp then moves its rows
  /// in wide accesses, and its threads exchange them through shared memory.
  bool has_short_rows = false;
  /// When there are too few rows to fill a GPU, each is split among blocks. Every pass is then a launch of
  /// its own, and leaves its partial results in the workspace.
  int64_t splits = 1;
  int64_t split_columns = 0;
  /// Rows whose elements lie in short runs between those of other rows, as a group's channels do when
  /// channels are last, are also split into one subrow for each place in a run. The plane's rows are then the
  /// subrows.
  int64_t subrows = 1;

  bool is_split() const { return splits * subrows > 1; }
  /// Whether partial results are merged by a launch of their own, and not by each block of the next pass. A
  /// block that has many rows would read more of them than of its operands.
  bool merges_apart() const { return direction == Direction::rows; }
  bool merges_after(int pass, const Passes& passes) const {
    return pass <= passes.reducing && (merges_apart() || pass == passes.count());
  }
  int threads() const { return row_threads * column_threads; }
  int row_lanes() const { return direction == Direction::rows ? lanes : 1; }
  int column_lanes() const { return direction == Direction::columns ? lanes : 1; }
  /// The columns that a block covers with one vector in each thread.
  int64_t column_step() const { return int64_t{column_threads} * column_lanes(); }
  int64_t row_blocks(const Plane& plane) const {
    return ceil_div(plane.size(Direction::rows), int64_t{row_threads} * row_lanes());
  }
};

/// Whether a row kept between passes includes this input. One that all rows share is in the cache anyway.
bool is_kept(const Plane& plane, const loop::Access& input);

/// If the operand's rows lie one after the other, their length. If they come in pieces that do so, a piece's.
/// Otherwise, or if those do not start where the widest access can, 0.
int64_t dense_run(const Plane& plane, const loop::Access& access);

/// The size of a reduction's state, and of all the loop's.
int64_t state_bytes(const loop::Instruction& reduction);
int64_t state_bytes(const loop::Loop& loop);

/// A reducing loop, with its axes in the order of its largest operand, and its schedule.
class ScheduledReduction {
 public:
  /// Only `keep` and the threads of an unsplit schedule depend on `gpu`. The splits do not, so neither does
  /// the workspace.
  ScheduledReduction(loop::Loop loop, const GpuInfo& gpu, Sizes sizes = Sizes::fixed);
  ScheduledReduction(const ScheduledReduction&) = delete;
  ScheduledReduction& operator=(const ScheduledReduction&) = delete;

  const ReductionSchedule& schedule() const { return schedule_; }
  /// The plane that the schedule covers, and that of whole rows. They differ only if there are subrows.
  const Plane& plane() const { return plane_; }
  const Plane& whole() const { return whole_; }

 private:
  loop::Loop loop_;
  std::optional<loop::Loop> in_subrows_;
  Plane whole_, plane_;
  ReductionSchedule schedule_;
};

/// The loop with its axes in the order of its largest operand.
loop::Loop coalesced(loop::Loop loop);

/// For such a loop: how many of its last rows to leave to another kernel, so that the others can be taken
/// several at a time.
int64_t rows_left_over(const loop::Loop& loop, Sizes sizes);

/// For a block whose size and rows are given, and which has few registers to spare.
ReductionSchedule schedule_in_block(const Plane& plane, int threads, int rows);

/// For a pass of `split` that only stores. With no states to keep or to merge, it can have wider vectors and
/// any number of blocks.
ReductionSchedule schedule_stores(const Plane& plane, const ReductionSchedule& split);

/// For a launch that only merges the partial results of `split` and stores each row's values.
ReductionSchedule schedule_merge(const Plane& plane, const ReductionSchedule& split);

}  // namespace snug::codegen
