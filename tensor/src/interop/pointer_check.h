#pragma once

#include <snug/device.h>

namespace snug::detail {

/// Whether kernels on that GPU can use the address.
bool is_reachable_from(Device gpu, const void* address);

}  // namespace snug::detail
