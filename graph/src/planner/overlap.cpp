#include "planner/overlap.h"

#include <algorithm>
#include <list>
#include <utility>

#include "comm/collective_op.h"
#include "ir/sort_nodes.h"

namespace snug::detail {
namespace {

using comm::CollectiveOp;

/// Each holds a whole gradient, and the links carry one at a time.
constexpr int64_t most_reductions_in_flight = 4;

bool is_gather(const Node& node) {
  const CollectiveOp* op = CollectiveOp::of(node);
  return op != nullptr && op->collective().kind == comm::Collective::Kind::all_gather;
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
    for_each_addressed(node, [&](const Tensor& t, bool is_output) {
      after_last_use[t.storage().get()] = position + 1;
      if (is_output) after_last_write[t.storage().get()] = position + 1;
    });
  }
  sort_nodes(nodes, places);
}

bool must_wait_for(const Node& node, const Node& started) {
  bool conflicts = false;
  for_each_addressed(node, [&](const Tensor& t, bool is_output) {
    conflicts = conflicts || t.storage() == started.outputs[0].storage() ||
                (is_output && t.storage() == started.inputs[0].storage());
  });
  return conflicts;
}

}  // namespace

std::optional<Ir> with_free_gathers(Ir ir) {
  bool has_any = false;
  for (Node& node : ir.nodes) {
    if (!is_gather(node) || CollectiveOp::of(node)->collective().number == 0) continue;
    node.op = CollectiveOp::of(node)->with(CollectiveOp::Timing::free);
    has_any = true;
  }
  return has_any ? std::optional(std::move(ir)) : std::nullopt;
}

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
    if (CollectiveOp::of(node) == nullptr) {
      ir.nodes.push_back(std::move(node));
      continue;
    }
    node.op = CollectiveOp::of(node)->with(CollectiveOp::Timing::in_line);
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

Ir overlap_collectives(Ir ir, int64_t depth) {
  if (depth == 0) return ir;
  start_gathers_early(ir.nodes, depth);

  std::list<Node> in_flight;
  const auto wait = [&](std::list<Node>::iterator started) {
    ir.nodes.push_back(CollectiveOp::wait_for(*started));
    return in_flight.erase(started);
  };
  const auto is_reduction = std::not_fn(is_gather);
  for (Node& node : std::exchange(ir.nodes, {})) {
    for (auto started = in_flight.begin(); started != in_flight.end();)
      started = must_wait_for(node, *started) ? wait(started) : std::next(started);
    if (const CollectiveOp* op = CollectiveOp::of(node)) {
      if (is_reduction(node) &&
          std::ranges::count_if(in_flight, is_reduction) >= std::min(depth, most_reductions_in_flight)) {
        wait(std::ranges::find_if(in_flight, is_reduction));
      }
      node.op = op->with(CollectiveOp::Timing::beside);
      in_flight.push_back(node);
    }
    ir.nodes.push_back(std::move(node));
  }
  while (!in_flight.empty()) wait(in_flight.begin());
  return ir;
}

}  // namespace snug::detail
