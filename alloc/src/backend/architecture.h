#pragma once

#include <snug/device.h>

#include <string_view>

namespace snug::detail {

/// The variable that makes every card pass for one of an older architecture.
inline constexpr const char* architecture_variable = "SNUG_GPU_ARCH";

/// `gpu` with the limits of `architecture`, such as "sm_80", which is then part of its name. Throws Error if
/// snug does not know that architecture, or if the card is older or has less shared memory.
GpuInfo passing_for(std::string_view architecture, GpuInfo gpu);

}  // namespace snug::detail
