#pragma once

#include <snug/device.h>

namespace snug::jit {

/// Whether kernels/warpgroup.cuh runs on the card. A later one that passes for sm_90 lacks those
/// instructions.
inline bool has_warpgroups(const GpuInfo& gpu) { return gpu.sm == 90 && !gpu.name.ends_with(" as sm_90"); }

}  // namespace snug::jit
