#pragma once

#include "loop/loop.h"

namespace snug::loop {

/// One node for loops that do not depend on each other. Their blocks share launches, which is how an
/// optimiser updates hundreds of tensors in a few.
Node pack(const std::vector<Node>& loops);

/// The loops of a node that `pack` made, with that node's operands. For any other node, the node itself.
std::vector<Node> unpack(const Node& node);

}  // namespace snug::loop
