#pragma once

#include "planner/planner.h"

// A brief loop, such as a norm at a small batch, leaves the card's memory idle, and the products after it
// then wait for their first weights. So the loop starts to bring those into L2.

namespace snug::detail {

/// The state that the node at `position` should prefetch, as views of u8 in whole 16-byte words: its own, and
/// that of the nodes up to the next loop.
std::vector<Tensor> state_to_prefetch(const PlannedStep& step, size_t position, const GpuInfo& gpu);

/// The node's launch, which prefetches that `state` if there is any. Its addresses follow those of the
/// inputs.
std::unique_ptr<Launch> prepare_prefetching(const Node& node, const std::vector<Tensor>& state,
                                            const Target& target);

}  // namespace snug::detail
