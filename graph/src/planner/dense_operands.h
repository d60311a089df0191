#pragma once

#include "planner/draft.h"

// A heavy op's fast kernel takes only some strides. A dense copy and that kernel often beat the general one.

namespace snug::detail {

bool wants_dense_operands(const Node& node);
/// Puts the copies before each such node.
Ir with_dense_operands(Ir ir, Appearances& appearances);

}  // namespace snug::detail
