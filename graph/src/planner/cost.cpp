#include "planner/cost.h"

#include <algorithm>

#include "loop/loop.h"
#include "loop/pack.h"

namespace snug::detail {
namespace {

double flops_per_second(const Node& node) {
  constexpr double on_tensor_cores = 650e12;
  constexpr double otherwise = 50e12;
  return !node.inputs.empty() && itemsize(node.inputs[0].dtype()) <= 2 ? on_tensor_cores : otherwise;
}

}  // namespace

int64_t traffic_of(const Node& node) {
  int64_t bytes = 0;
  for (const Node& part : loop::unpack(node)) {
    for_each_addressed(part, [&](const Tensor& t, bool /*is_output*/) {
      int64_t elements = 1;
      for (int64_t axis = 0; axis < t.ndim(); ++axis) elements *= t.strides()[axis] != 0 ? t.shape(axis) : 1;
      // A loop reads one element of a table at each of its points.
      if (!part.outputs.empty() && t.ndim() > part.outputs[0].ndim() && loop::Loop::of(part))
        elements = std::min(elements, part.outputs[0].size());
      bytes = checked_add(
          bytes, std::min(elements, t.storage()->bytes() / itemsize(t.dtype())) * itemsize(t.dtype()));
    });
  }
  return bytes;
}

double expected_seconds(const Node& node) {
  return launch_seconds + std::max(static_cast<double>(traffic_of(node)) / bytes_per_second,
                                   node.op->flops(node) / flops_per_second(node));
}

}  // namespace snug::detail
