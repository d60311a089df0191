#pragma once

#include <snug/stream.h>

#include <cstdint>

namespace snug::detail {

/// Copies from the GPU of `stream` to another. Backend::copy cannot: a memory pool is mapped only on its own
/// GPU.
void copy_to_peer(void* to, Device peer, const void* from, int64_t bytes, const Stream& stream);

}  // namespace snug::detail
