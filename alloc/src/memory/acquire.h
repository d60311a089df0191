#pragma once

#include <functional>
#include <string_view>

#include "memory/ledger.h"

namespace snug::detail {

/// The one way to device memory: charges the device's ledger, then calls `take`, which says whether the
/// device had room. If it had none, or if idle bytes push the real total past the budget, they are given back
/// and `take` is tried again; `undo` reverses it. Throws OutOfMemory, with nothing taken, if that does not
/// help.
Charge acquire(Device device, int64_t bytes, std::string_view purpose, const std::function<bool()>& take,
               const std::function<void()>& undo);

}  // namespace snug::detail
