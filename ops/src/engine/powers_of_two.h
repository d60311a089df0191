#pragma once

#include <bit>
#include <cstdint>

// Those of <bit>, for sizes, which are signed.

namespace snug::detail {

inline int64_t bit_ceil(int64_t n) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(n)); }
inline int64_t bit_floor(int64_t n) { return static_cast<int64_t>(std::bit_floor<uint64_t>(n)); }
inline int64_t bit_width(int64_t n) { return static_cast<int64_t>(std::bit_width<uint64_t>(n)); }

}  // namespace snug::detail
