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
  Keep keep = Keep::nowhere;
  /// Whether registers also keep the inputs that all rows share, so that no pass waits for memory again.
  bool holds_all = false;
  /// When there are too few rows to fill a GPU, each is split among blocks. Every pass is then a launch of
  /// its own, and leaves its partial results in the workspace.
  int64_t splits = 1;
  int64_t split_columns = 0;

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

/// Only `keep` and the threads of an unsplit schedule depend on `gpu`. The splits do not, so neither does the
/// workspace.
ReductionSchedule schedule_reduction(const Plane& plane, const GpuInfo& gpu);

/// For a block whose size and rows are given, and which has few registers to spare.
ReductionSchedule schedule_in_block(const Plane& plane, int threads, int rows);

/// For a last launch that only merges the partial results of `split` and stores each row's values.
ReductionSchedule schedule_merge(const Plane& plane, const ReductionSchedule& split);

}  // namespace snug::codegen
