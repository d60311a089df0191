#pragma once

#include <snug/op.h>

#include <map>

namespace snug::detail {

/// Orders the nodes by their `places`. Those with equal places keep their order.
inline void sort_nodes(std::vector<Node>& nodes, const std::vector<size_t>& places) {
  std::multimap<size_t, Node> sorted;
  for (size_t i = 0; i < nodes.size(); ++i) sorted.emplace(places[i], std::move(nodes[i]));
  for (auto node = nodes.begin(); auto& entry : sorted) *node++ = std::move(entry.second);
}

}  // namespace snug::detail
