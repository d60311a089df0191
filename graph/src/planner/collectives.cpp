#include "planner/collectives.h"

#include <algorithm>
#include <list>
#include <span>
#include <utility>

#include "comm/collective_op.h"
#include "ir/brackets.h"

namespace snug::detail {
namespace {

using comm::CommunicatingOp;
using Timing = CommunicatingOp::Timing;

/// Each holds a whole gradient, and the links carry one at a time.
constexpr int64_t most_reductions_in_flight = 4;

bool is_gather(const Node& node) {
  const CommunicatingOp* op = CommunicatingOp::of(node);
  return op != nullptr && op->gathers();
}

/// Collectives may pass an unrolled loop that has none, such as one over an image's bands.
bool may_prefetch(const PlannedStep& step) {
  return std::ranges::all_of(step.ends, [&nodes = step.ir.nodes](const auto& loop) {
    const auto [opening, closing] = loop;
    return Bracket::of(nodes[opening])->repetition().kind == Repetition::Kind::unrolled &&
           std::ranges::none_of(std::span(nodes).subspan(opening, closing - opening), CommunicatingOp::of);
  });
}

/// A loop's brackets count as writing all that it uses, which keeps starts and waits out of its body.
Node as_seen_by_collectives(Node node) {
  if (Bracket::of(node) != nullptr) node.outputs = node.inputs;
  return node;
}

void start_gathers_early(std::vector<Node>& nodes, size_t depth) {
  // A node's own place is odd. The even one below is just before it.
  std::vector<size_t> places(nodes.size());
  std::vector<size_t> gathers;
  std::unordered_map<const Storage*, size_t> after_last_write;
  std::unordered_map<const Storage*, size_t> after_last_use;
  for (size_t position = 0; position < nodes.size(); ++position) {
    const Node& node = nodes[position];
    places[position] = 2 * position + 1;
    if (is_gather(node)) {
      const size_t wanted = gathers.size() >= depth ? gathers[gathers.size() - depth] : 0;
      places[position] = 2 * std::max({wanted, after_last_write[node.inputs[0].storage().get()],
                                       after_last_use[node.outputs[0].storage().get()]});
      // Gathers keep their order, as ranks tell collectives apart only by their kinds and shapes.
      if (!gathers.empty()) places[position] = std::max(places[position], places[gathers.back()]);
      gathers.push_back(position);
    }
    for_each_addressed(as_seen_by_collectives(node), [&](const Tensor& t, bool is_output) {
      after_last_use[t.storage().get()] = position + 1;
      if (is_output) after_last_write[t.storage().get()] = position + 1;
    });
  }
  sort_nodes(nodes, places);
}

bool must_wait_for(const Node& node, const Node& started) {
  return conflicts(node, [&](const Tensor& t, bool as_output) {
    return t.storage() == (as_output ? started.outputs : started.inputs)[0].storage();
  });
}

/// Lets the planner gather a weight once more, in order to compute a product with it again. Nothing if there
/// is no such gather.
std::optional<Ir> with_free_gathers(Ir ir) {
  bool has_any = false;
  for (Node& node : ir.nodes) {
    if (!is_gather(node) || !CommunicatingOp::of(node)->gathers_shards()) continue;
    node.op = CommunicatingOp::of(node)->with(Timing::free);
    has_any = true;
  }
  return has_any ? std::optional(std::move(ir)) : std::nullopt;
}

/// Moves the collectives to a second branch. Each is split into a start and a wait that both touch its
/// buffers, so their lifetimes cover all that runs beside it. A gather starts where the one `depth` before it
/// is needed. A reduction starts where it was, and is waited for a few reductions later.
Ir overlap_collectives(Ir ir, int64_t depth) {
  if (depth == 0) return ir;
  start_gathers_early(ir.nodes, depth);

  std::list<Node> in_flight;
  const auto wait = [&](std::list<Node>::iterator started) {
    ir.nodes.push_back(CommunicatingOp::of(*started)->wait_for(*started));
    return in_flight.erase(started);
  };
  const auto is_reduction = std::not_fn(is_gather);
  for (Node& node : std::exchange(ir.nodes, {})) {
    const Node seen = as_seen_by_collectives(node);
    for (auto started = in_flight.begin(); started != in_flight.end();)
      started = must_wait_for(seen, *started) ? wait(started) : std::next(started);
    if (const CommunicatingOp* op = CommunicatingOp::of(node)) {
      if (is_reduction(node) &&
          std::ranges::count_if(in_flight, is_reduction) >= std::min(depth, most_reductions_in_flight)) {
        wait(std::ranges::find_if(in_flight, is_reduction));
      }
      node.op = op->with(Timing::beside);
      in_flight.push_back(node);
    }
    ir.nodes.push_back(std::move(node));
  }
  while (!in_flight.empty()) wait(in_flight.begin());
  return ir;
}

PlannedStep overlapped(const PlannedStep& in_line, int64_t depth) {
  PlannedStep step = lay_out(overlap_collectives(in_line.ir, depth), in_line.limits);
  for (const auto& [storage, buffer] : step.buffer_of)
    step.plan.buffers[buffer].spec = in_line.plan.buffers[in_line.buffer_of.at(storage)].spec;
  const Plan& before = in_line.plan;
  step.plan.budget = before.budget;
  step.plan.host_budget = before.host_budget;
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
    if (const auto* op = CommunicatingOp::of(node)) bytes = checked_add(bytes, op->sent_bytes(node));
  }
  return bytes;
}

/// A step that must be squeezed anyway is squeezed a little more, since hiding its collectives is worth far
/// more.
PlannedStep with_room_to_prefetch(PlannedStep step, const Ir& ir, const PoolOptions& options,
                                  const Need& need, const PlanSearch& search) {
  if (step.plan.measures.empty() || options.prefetch == 0 || need(step) > options.budget ||
      sent_bytes(ir) == 0 || !may_prefetch(step))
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

Ir stage_collectives(Ir ir, Appearances& appearances) {
  const auto moves = [&](const Tensor& t) {
    const auto is_this = [&](const Tensor& other) { return other.storage() == t.storage(); };
    return std::ranges::any_of(ir.inputs, is_this) || std::ranges::any_of(ir.outputs, is_this);
  };
  const auto temporary_like = [&](const Tensor& t) {
    return Tensor(appearances.derive(t.storage(), t.nbytes(), t.spec()), t.dtype(),
                  Layout::contiguous(t.shape()));
  };
  for (Node& node : std::exchange(ir.nodes, {})) {
    if (CommunicatingOp::of(node) == nullptr) {
      ir.nodes.push_back(std::move(node));
      continue;
    }
    node.op = CommunicatingOp::of(node)->with(Timing::in_line);
    const Tensor input = node.inputs[0];
    const Tensor output = node.outputs[0];
    if (moves(input))
      ir.nodes.push_back(
          transfer_node(node.inputs[0] = temporary_like(input), input, /*adds=*/false, node.line));
    if (moves(output)) node.outputs[0] = temporary_like(output);
    ir.nodes.push_back(node);
    if (moves(output)) ir.nodes.push_back(transfer_node(output, node.outputs[0], /*adds=*/false, node.line));
  }
  return ir;
}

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
  if (in_line.plan.sent == 0 || !may_prefetch(in_line) || need(in_line) > in_line.plan.budget) return in_line;
  const int64_t collectives = std::ranges::count_if(in_line.ir.nodes, CommunicatingOp::of);
  for (int64_t depth = std::min(most, collectives); depth > 0; depth -= ceil_div(depth, 8)) {
    PlannedStep step = overlapped(in_line, depth);
    if (need(step) <= step.plan.budget) return step;
  }
  return in_line;
}

}  // namespace snug::detail
