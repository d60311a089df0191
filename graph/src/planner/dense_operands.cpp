#include "planner/dense_operands.h"

#include <snug/views.h>

#include <algorithm>
#include <utility>

#include "fusion/heavy_op.h"
#include "planner/cost.h"

namespace snug::detail {
namespace {

// The model of time is rough and copies take memory, so they must make the node this many times faster.
constexpr double least_speedup = 1.25;

struct Copy {
  size_t input;
  Layout layout;
};

/// The node with copies of some inputs, after the nodes that make them.
std::vector<Node> with_copies(Node node, const std::vector<Copy>& copies, Appearances& appearances) {
  std::vector<Node> nodes;
  for (const auto& [input, layout] : copies) {
    Tensor& t = node.inputs[input];
    const Tensor distinct = broadcast_to(unbroadcast(t), layout.shape);
    const Tensor copy(appearances.derive(t.storage(), layout.span() * itemsize(t.dtype()), distinct.spec()),
                      t.dtype(), layout);
    nodes.push_back(transfer_node(copy, distinct, /*adds=*/false, node.line));
    t = broadcast_to(copy, t.shape());
  }
  nodes.push_back(std::move(node));
  return nodes;
}

/// Empty if none is worth its time.
std::vector<Copy> copies_for(const Node& node) {
  // A user's op was promised the strides that it was called with.
  const loop::HeavyOp* op = loop::HeavyOp::of(node);
  if (op == nullptr) return {};
  std::vector<Copy> copies;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Tensor& t = node.inputs[i];
    std::optional<Layout> layout = t.storage()->is_addressed() ? op->better_layout(node, i) : std::nullopt;
    if (layout && layout->span() <= loop::HeavyOp::most_copied_bytes / itemsize(t.dtype()))
      copies.push_back({i, std::move(*layout)});
  }
  if (copies.empty()) return {};

  const auto seconds_with = [&](const std::vector<Copy>& made) {
    Appearances scratch({.nodes = {node}});
    double seconds = 0;
    for (const Node& each : with_copies(node, made, scratch)) seconds += expected_seconds(each);
    return seconds;
  };
  double best = seconds_with(copies);
  if (best * least_speedup > expected_seconds(node)) return {};
  // Some may be fine as they are.
  for (const Copy& copy : std::vector(copies)) {
    std::vector<Copy> fewer = copies;
    std::erase_if(fewer, [&](const Copy& other) { return other.input == copy.input; });
    if (const double seconds = seconds_with(fewer); seconds <= best)
      std::tie(copies, best) = std::pair(fewer, seconds);
  }
  return copies;
}

}  // namespace

bool wants_dense_operands(const Node& node) { return !copies_for(node).empty(); }

Ir with_dense_operands(Ir ir, Appearances& appearances) {
  if (std::ranges::none_of(ir.nodes, wants_dense_operands)) return ir;
  for (Node& node : std::exchange(ir.nodes, {})) {
    const std::vector<Copy> copies = copies_for(node);
    for (Node& each : with_copies(std::move(node), copies, appearances)) ir.nodes.push_back(std::move(each));
  }
  return ir;
}

}  // namespace snug::detail
