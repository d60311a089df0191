#include "codegen/reduction_cost.h"

#include "codegen/reduction_schedule.h"

namespace snug::codegen {
namespace {

using loop::Loop;

// About what a card copies in the time of a launch.
constexpr int64_t launch_bytes = 6_MiB;

/// The time that the loop takes, as the bytes that could be copied in it.
int64_t cost_of(const Loop& loop) {
  int64_t bytes = launch_bytes;
  for (const loop::Access* access : operands_of(loop)) bytes += access->traffic(loop.shape);
  if (!loop.reduces()) return bytes;

  const Passes passes(loop);
  const ScheduledReduction scheduled(loop, {});
  const ReductionSchedule& schedule = scheduled.schedule();
  if (schedule.keep != ReductionSchedule::Keep::nowhere) return bytes;
  std::vector<bool> was_read(loop.inputs.size(), false);
  for (int pass = 1; pass <= passes.count(); ++pass) {
    if (schedule.is_split() && pass > 1) bytes += launch_bytes;
    if (schedule.is_split() && schedule.merges_after(pass, passes)) bytes += launch_bytes;
    const std::vector<bool> needed = passes.needed_in(pass, loop);
    for (size_t id = 0; id < needed.size(); ++id) {
      const int input = loop.program.code[id].input;
      if (!needed[id] || input < 0 || !loop.varies_in_row(loop.inputs[input])) continue;
      if (was_read[input]) bytes += loop.inputs[input].traffic(loop.shape);
      was_read[input] = true;
    }
  }
  return bytes;
}

/// The passes that read several taps through index maps.
int passes_with_stencil(const Loop& loop) {
  const Passes passes(loop);
  int count = 0;
  for (int pass = 1; pass <= passes.count(); ++pass) {
    const std::vector<bool> needed = passes.needed_in(pass, loop);
    int taps = 0;
    for (size_t id = 0; id < needed.size(); ++id) {
      const int input = loop.program.code[id].input;
      taps += needed[id] && input >= 0 && loop.inputs[input].is_mapped() ? 1 : 0;
    }
    count += taps > 2 ? 1 : 0;
  }
  return count;
}

}  // namespace

bool beats_its_parts(const Loop& fused, const Loop& first, const Loop& second) {
  // With one pass it only saves traffic, and the cache serves the later passes of a small loop.
  if (!fused.reduces() || fused.busiest().traffic(fused.shape) <= launch_bytes || Passes(fused).count() == 1)
    return true;
  // Computing a stencil twice takes about as long as storing it, and needs no memory. Three times takes
  // longer.
  return passes_with_stencil(fused) <= 2 && cost_of(fused) <= cost_of(first) + cost_of(second);
}

}  // namespace snug::codegen
