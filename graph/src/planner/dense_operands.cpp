#include "planner/dense_operands.h"

#include <snug/bytes.h>
#include <snug/views.h>

#include <algorithm>
#include <utility>

#include "fusion/heavy_op.h"
#include "planner/cost.h"

namespace snug::detail {
namespace {

// The model of time is rough and copies take memory, so they must make the node this many times faster.
constexpr double least_speedup = 1.25;
// A pool without a budget cannot tell whether the card has room, so larger copies are left to the user.
constexpr int64_t most_copied_bytes = 1_GiB;

/// The node with dense copies of some inputs, after the nodes that make them.
std::vector<Node> with_copies(Node node, const std::vector<size_t>& inputs, Appearances& appearances) {
  std::vector<Node> nodes;
  for (const size_t i : inputs) {
    const Tensor distinct = unbroadcast(node.inputs[i]);
    const Tensor copy(appearances.derive(distinct.storage(), distinct.nbytes(), distinct.spec()),
                      distinct.dtype(), Layout::contiguous(distinct.shape()));
    nodes.push_back(transfer_node(copy, distinct, /*adds=*/false, node.line));
    node.inputs[i] = broadcast_to(copy, node.inputs[i].shape());
  }
  nodes.push_back(std::move(node));
  return nodes;
}

/// Empty if none is worth its copy.
std::vector<size_t> inputs_to_copy(const Node& node) {
  // A user's op was promised the strides that it was called with.
  const loop::HeavyOp* op = loop::HeavyOp::of(node);
  if (op == nullptr || op->kernel_estimate(node).implementation != "general kernel") return {};
  std::vector<size_t> inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Tensor t = unbroadcast(node.inputs[i]);
    if (t.storage()->is_addressed() && !op->is_addend(i) && !t.is_contiguous() &&
        t.nbytes() <= most_copied_bytes)
      inputs.push_back(i);
  }

  const auto seconds_with = [&](const std::vector<size_t>& copied) {
    Appearances scratch({.nodes = {node}});
    double seconds = 0;
    for (const Node& each : with_copies(node, copied, scratch)) seconds += expected_seconds(each);
    return seconds;
  };
  double best = seconds_with(inputs);
  if (best * least_speedup > expected_seconds(node)) return {};
  // Some were fine as they are, such as a transposed weight.
  for (const size_t input : std::vector(inputs)) {
    std::vector<size_t> fewer = inputs;
    std::erase(fewer, input);
    if (const double seconds = seconds_with(fewer); seconds <= best)
      std::tie(inputs, best) = std::pair(fewer, seconds);
  }
  return inputs;
}

}  // namespace

bool wants_dense_operands(const Node& node) { return !inputs_to_copy(node).empty(); }

Ir with_dense_operands(Ir ir, Appearances& appearances) {
  if (std::ranges::none_of(ir.nodes, wants_dense_operands)) return ir;
  for (Node& node : std::exchange(ir.nodes, {})) {
    const std::vector<size_t> inputs = inputs_to_copy(node);
    for (Node& each : with_copies(std::move(node), inputs, appearances)) ir.nodes.push_back(std::move(each));
  }
  return ir;
}

}  // namespace snug::detail
