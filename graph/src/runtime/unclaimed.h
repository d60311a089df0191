#pragma once

#include "planner/planner.h"

namespace snug::detail {

/// Of the tensors that `with_offloading` made under these budgets, moves those to host memory that no graph
/// has and that are not `used`. It stops when they take at most `room` on the device, and leaves those that
/// would pass `host_room`. Returns what they then take on the device.
int64_t spill_unclaimed(const PoolOptions& options, const StorageSet& used, Device device, int64_t room,
                        int64_t host_room);

}  // namespace snug::detail
