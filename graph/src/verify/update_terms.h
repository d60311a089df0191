#pragma once

#include "ir/ir.h"

namespace snug::detail {

/// For a loop that stores sums, such as `w - rate * g`: a loop that stores their computed terms instead, in
/// new tensors. A term that vanishes when the sum is rounded can be checked there. Empty if there is none.
std::optional<Node> terms_of_sums(const Node& node);

}  // namespace snug::detail
