#pragma once

#include <snug/op.h>

namespace snug::detail {

/// Copies `bytes` of the first input to the host, and calls `print` on them from one of CUDA's threads.
std::unique_ptr<Launch> print_launch(Device gpu, int64_t bytes, std::function<void(const void*)> print);

}  // namespace snug::detail
