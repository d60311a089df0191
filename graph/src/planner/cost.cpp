#include "planner/cost.h"

#include <algorithm>

#include "index/scatter_op.h"
#include "loop/loop.h"
#include "loop/pack.h"

namespace snug::detail {
namespace {

double flops_per_second(const Node& node) {
  constexpr double on_tensor_cores = 650e12;
  constexpr double otherwise = 50e12;
  return !node.inputs.empty() && itemsize(node.inputs[0].dtype()) <= 2 ? on_tensor_cores : otherwise;
}

/// The most elements of an operand that the node touches. Of a table, those are the ones that it indexes.
int64_t touched_in(const Node& node, const Tensor& t) {
  int64_t elements = 1;
  for (int64_t axis = 0; axis < t.ndim(); ++axis) elements *= t.strides()[axis] != 0 ? t.shape(axis) : 1;
  if (!node.outputs.empty() && t.ndim() > node.outputs[0].ndim() && loop::is_loop(node))
    elements = std::min(elements, node.outputs[0].size());
  if (indexing::is_scatter(*node.op)) elements = std::min(elements, node.inputs[1].size());
  return std::min(elements, t.storage()->bytes() / itemsize(t.dtype()));
}

}  // namespace

int64_t traffic_of(const Node& node) {
  int64_t bytes = 0;
  for (const Node& part : loop::unpack(node)) {
    for_each_addressed(part, [&](const Tensor& t, bool /*is_output*/) {
      bytes = checked_add(bytes, touched_in(part, t) * itemsize(t.dtype()));
    });
  }
  return bytes;
}

double expected_seconds(const Node& node) {
  return launch_seconds + std::max(static_cast<double>(traffic_of(node)) / bytes_per_second,
                                   node.op->flops(node) / flops_per_second(node));
}

}  // namespace snug::detail
