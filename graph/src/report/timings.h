#pragma once

#include <snug/report.h>

namespace snug::detail {

/// Throws Error unless there is a time for each kernel.
void check_profile(const Profile& profile);

}  // namespace snug::detail
