#include "planner/prefetch.h"

#include <algorithm>

#include "comm/collective_op.h"
#include "planner/layout.h"
#include "planner/overlap.h"

namespace snug::detail {
namespace {

PlannedStep overlapped(const PlannedStep& in_line, int64_t depth) {
  PlannedStep step = lay_out(overlap_collectives(in_line.ir, depth), in_line.limits);
  for (const auto& [storage, buffer] : step.buffer_of)
    step.plan.buffers[buffer].spec = in_line.plan.buffers[in_line.buffer_of.at(storage)].spec;
  const Plan& before = in_line.plan;
  step.plan.budget = before.budget;
  step.plan.measures = before.measures;
  step.plan.unconstrained_peak = before.measures.empty() ? step.plan.peak : before.unconstrained_peak;
  step.plan.expected_seconds = before.expected_seconds;
  step.plan.added_seconds = before.added_seconds;
  step.plan.sent = before.sent;
  step.plan.prefetch = depth;
  return step;
}

int64_t sent_bytes(const Ir& ir) {
  int64_t bytes = 0;
  for (const Node& node : ir.nodes) {
    if (const auto* op = comm::CollectiveOp::of(node)) bytes = checked_add(bytes, op->sent_bytes(node));
  }
  return bytes;
}

/// A step that must be squeezed anyway is squeezed a little more, since hiding its collectives is worth far
/// more.
PlannedStep with_room_to_prefetch(PlannedStep step, const Ir& ir, const PoolOptions& options,
                                  const Need& need, const PlanSearch& search) {
  if (step.plan.measures.empty() || options.prefetch == 0 || need(step) > options.budget ||
      sent_bytes(ir) == 0)
    return step;
  // One collective runs while the next is queued.
  const int64_t overlapping = need(overlapped(step, std::min<int64_t>(options.prefetch, 2)));
  if (overlapping <= options.budget) return step;
  const int64_t budget = std::max<int64_t>(options.budget - (overlapping - need(step)), 0);
  PlannedStep smaller = search(ir, budget);
  if (need(smaller) > budget) return step;
  smaller.plan.budget = options.budget;
  return smaller;
}

}  // namespace

PlannedStep plan_with_collectives(const Ir& traced, const PoolOptions& options, const Need& need,
                                  const PlanSearch& search) {
  PlannedStep step = with_room_to_prefetch(search(traced, options.budget), traced, options, need, search);
  // The last resort, as it adds traffic and binds all ranks to one plan.
  if (const std::optional<Ir> freer =
          need(step) > options.budget ? with_free_gathers(traced) : std::nullopt) {
    // The smallest plan first, since the other ranks are waiting to hear of a refusal.
    PlannedStep other = search(*freer, 0);
    other.plan.budget = options.budget;
    if (need(other) <= options.budget)
      other = with_room_to_prefetch(search(*freer, options.budget), *freer, options, need, search);
    if (need(other) < need(step)) step = std::move(other);
  }
  step.plan.sent = sent_bytes(step.ir);
  return step;
}

PlannedStep with_prefetch(PlannedStep in_line, int64_t most, const Need& need) {
  if (in_line.plan.sent == 0 || need(in_line) > in_line.plan.budget) return in_line;
  const int64_t collectives = std::ranges::count_if(in_line.ir.nodes, comm::CollectiveOp::of);
  for (int64_t depth = std::min(most, collectives); depth > 0; depth -= ceil_div(depth, 8)) {
    PlannedStep step = overlapped(in_line, depth);
    if (need(step) <= step.plan.budget) return step;
  }
  return in_line;
}

}  // namespace snug::detail
