#include "codegen/reduction_cost.h"

#include "codegen/reduction_schedule.h"

namespace snug::codegen {
namespace {

using loop::Loop;

// About what a card copies in the time of a launch.
constexpr int64_t launch_bytes = 6_MiB;

struct Cost {
  /// Its time, as the bytes that could be copied in it.
  int64_t bytes = launch_bytes;
  bool reads_again = false;
};

Cost cost_of(const Loop& loop) {
  Cost cost;
  for (const loop::Access* access : operands_of(loop)) cost.bytes += access->traffic(loop.shape);
  if (!loop.reduces()) return cost;

  const Passes passes(loop);
  const ScheduledReduction scheduled(loop, {});
  const ReductionSchedule& schedule = scheduled.schedule();
  if (schedule.keep != ReductionSchedule::Keep::nowhere) return cost;
  std::vector<bool> was_read(loop.inputs.size(), false);
  for (int pass = 1; pass <= passes.count(); ++pass) {
    if (schedule.is_split()) cost.bytes += launch_bytes * (int{pass > 1} + int{schedule.merges_after(pass, passes)});
    const std::vector<bool> needed = passes.needed_in(pass, loop);
    for (size_t id = 0; id < needed.size(); ++id) {
      const int input = loop.program.code[id].input;
      if (!needed[id] || input < 0 || !loop.varies_in_row(loop.inputs[input])) continue;
      if (was_read[input]) cost = {cost.bytes + loop.inputs[input].traffic(loop.shape), true};
      was_read[input] = true;
    }
  }
  return cost;
}

}  // namespace

bool beats_its_parts(const Loop& fused, const Loop& first, const Loop& second) {
  if (!fused.reduces()) return true;
  const Cost cost = cost_of(fused);
  return !cost.reads_again || cost.bytes <= cost_of(first).bytes + cost_of(second).bytes;
}

}  // namespace snug::codegen
