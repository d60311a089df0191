#pragma once

#include <snug/verify.h>

#include "runtime/executable.h"

namespace snug::detail {

/// Launches a step's kernels one at a time, at the addresses of a replay, and compares each with its
/// reference on the inputs that it really has. There is a check for each loop of a pack.
std::vector<Check> check_kernels(const Executable& step, const Bases& bases, NativeStream stream,
                                 const VerifyOptions& options);

/// Whether a kernel reads and writes the same floats of the step's state or inputs.
bool has_updates(const Executable& step);

/// Launches the kernels again, but zeroes what each updates just before. It then stores the update itself,
/// however small that is beside the state. Adds what that shows to `checks`, which are from `check_kernels`.
void check_updates_from_zero(const Executable& step, const Bases& bases, NativeStream stream,
                             const VerifyOptions& options, std::vector<Check>& checks);

}  // namespace snug::detail
