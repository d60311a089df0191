#pragma once

#include <snug/verify.h>

#include "runtime/executable.h"

namespace snug::detail {

/// Launches a step's kernels one at a time, at the addresses of a replay, and compares each with its
/// reference on the inputs that it really has.
std::vector<Check> check_kernels(const Executable& step, const Bases& bases, NativeStream stream,
                                 const VerifyOptions& options);

}  // namespace snug::detail
