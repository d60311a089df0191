#pragma once

#include <functional>

#include "distributed/shards.h"

namespace snug::detail {

/// Calls `create`, and shards the tensors of `min_bytes` or more that outlive it. The others get rank 0's
/// values.
void make_tensors(const std::function<void()>& create, int64_t min_bytes, Shards& shards);

}  // namespace snug::detail
