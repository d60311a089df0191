#pragma once

#include "planner/planner.h"

// What `with_offloading` has made counts against the budgets until a graph has it.

namespace snug::detail {

/// Moves such tensors that `step` does not use to host memory, until they take at most `room` on the device,
/// or all that is left would take more than `host_room` there. Returns what they then take on the device.
int64_t spill_unclaimed(const PlannedStep& step, Device device, int64_t room, int64_t host_room);

}  // namespace snug::detail
