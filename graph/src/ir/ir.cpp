#include "ir/ir.h"

#include <map>

#include "fusion/fuse.h"
#include "fusion/pack.h"

namespace snug::detail {

Node transfer_node(const Tensor& to, const Tensor& from, bool adds, SourceLine line) {
  loop::Loop loop = loop::Loop::assignment(unbroadcast(to), unbroadcast(from), adds);
  loop.names = {adds ? "add" : from.dtype() == to.dtype() ? "copy" : "cast"};
  return loop.to_node(line);
}

void sort_nodes(std::vector<Node>& nodes, const std::vector<size_t>& places) {
  std::multimap<size_t, Node> sorted;
  for (size_t i = 0; i < nodes.size(); ++i) sorted.emplace(places[i], std::move(nodes[i]));
  for (auto node = nodes.begin(); auto& entry : sorted) *node++ = std::move(entry.second);
}

void check_ir(const Ir& ir) {
  for (const Node& packed : ir.nodes) {
    for (const Node& node : loop::unpack(packed)) {
      const auto fail = [&](std::string_view why) {
        throw Error(fmt::format("{} at {} {}", node.op->name(), node.line.str(), why));
      };
      for (const Tensor& t : node.outputs) {
        if (!t.storage()->is_addressed() || unbroadcast(t).layout().overlaps_itself())
          fail("writes to what it cannot");
      }
      const std::optional<loop::Loop> loop = loop::Loop::of(node);
      if (loop && !loop::is_safe(*loop)) fail("reads what another of its points writes");
    }
  }
}

}  // namespace snug::detail
