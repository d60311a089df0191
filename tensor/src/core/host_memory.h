#pragma once

#include <snug/op.h>

namespace snug::detail {

/// Throws OutOfMemory, naming `purpose`, if the host could not hold `count` things of `bytes` each. The
/// system may grant more than it has, and kill the process when the pages are touched.
void require_host_memory(int64_t count, int64_t bytes, std::string_view purpose);

/// Op::reference, which throws OutOfMemory if the heap has no room for its scratch.
void run_reference(const Op& op, const Operands& host);

}  // namespace snug::detail
