#pragma once

#include <snug/report.h>

namespace snug::detail {

/// A heading and a short table, by the expected times. Empty if there are no kernels.
std::string slowest_kernels(const Plan& plan);

}  // namespace snug::detail
