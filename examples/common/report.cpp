#include "common/report.h"

namespace example {

bool report(const snug::AnyGraph& graph, const std::vector<snug::Tensor>& inputs) {
  const int replays = snug::default_device().is_cuda() ? 10 : 1;
  graph.replay(inputs);
  const double total_ms = snug::time_ms([&] {
    for (int i = 0; i < replays; ++i) graph.replay(inputs);
  });
  fmt::print("{}\n{:.4g} ms a replay; at most {} in use\n", graph.plan(), total_ms / replays,
             snug::format_bytes(snug::memory_stats().peak));
  const snug::Verification check = snug::verify(graph, inputs);
  fmt::print("{}\n", check);
  return check.ok();
}

}  // namespace example
