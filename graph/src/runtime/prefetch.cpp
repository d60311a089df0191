#include "runtime/prefetch.h"

#include <algorithm>

#include "codegen/launch.h"
#include "fusion/heavy_op.h"

namespace snug::detail {
namespace {

constexpr size_t most_nodes_ahead = 8;
// More takes longer than the loop, and delays it.
constexpr int64_t most_bytes = 8_MiB;
constexpr int64_t word = 16;

bool leaves_memory_idle(const Node& node, const GpuInfo& gpu) {
  const std::optional<loop::Loop> loop = loop::Loop::of(node);
  return loop && loop->busiest().traffic(loop->shape) <= gpu.l2_bytes / 3;
}

/// A matrix-vector product prefetches its own weights, and an FFT has none.
bool gains_nothing(const Node& node) {
  const loop::HeavyOp* op = loop::HeavyOp::of(node);
  return op != nullptr && op->takes_merged_loops();
}

}  // namespace

std::vector<Tensor> state_to_prefetch(const PlannedStep& step, size_t position, const GpuInfo& gpu) {
  const std::vector<Node>& nodes = step.ir.nodes;
  const auto is_around = [&](const auto& body) { return body.first < position && position < body.second; };
  // A small model's weights stay in L2 from one replay to the next, and a body's from one iteration to the
  // next.
  if (gpu.sm < 90 || step.plan.state <= gpu.l2_bytes || !step.ir.on_host.empty() ||
      !leaves_memory_idle(nodes[position], gpu) || std::ranges::any_of(step.ends, is_around))
    return {};

  std::vector<Tensor> state;
  int64_t room = most_bytes;
  for (size_t next = position; next < std::min(nodes.size(), position + most_nodes_ahead); ++next) {
    if (gains_nothing(nodes[next])) return {};
    for (const Tensor& t : nodes[next].inputs) {
      if (!is_state(*t.storage()) || t.storage()->alignment() < word || t.size() == 0) continue;
      const int64_t first = round_up(first_byte(t), word), bytes = end_byte(t) / word * word - first;
      if (bytes <= 0 || bytes > room || state.size() == codegen::most_prefetches) continue;
      state.emplace_back(t.storage(), u8, Layout{{bytes}, {1}, first});
      room -= bytes;
    }
    if (next > position && loop::is_loop(nodes[next])) break;
  }
  return state;
}

std::unique_ptr<Launch> prepare_prefetching(const Node& node, const std::vector<Tensor>& state,
                                            const Target& target) {
  if (state.empty()) return node.op->prepare(node, target);
  std::vector<int64_t> sizes(state.size());
  std::ranges::transform(state, sizes.begin(), &Tensor::size);
  return codegen::prepare_prefetching(loop::Loop::of(node).value(), sizes, target);
}

}  // namespace snug::detail
