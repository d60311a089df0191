#pragma once

#include <cstdint>

namespace snug::detail {

/// The `Storage::trace` of a sharded tensor, which has its whole shape and no memory of its own.
inline constexpr uint64_t sharded_trace = UINT64_MAX;

}  // namespace snug::detail
