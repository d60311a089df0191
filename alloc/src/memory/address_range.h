#pragma once

#include <snug/device.h>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace snug::detail {

/// Reserves `bytes` of a device's addresses, a multiple of its page, until the result is dropped. Null if the
/// device cannot map memory, or if the process would have too few addresses left for everything else.
std::shared_ptr<std::byte> reserve_addresses(Device device, int64_t bytes);

}  // namespace snug::detail
