#pragma once

#include <snug/plan.h>

namespace snug::detail {

std::string_view role_name(PlannedBuffer::Role role);

/// A table of the largest buffers that are alive when the arena is fullest.
std::string buffers_at_peak(const Plan& plan);

}  // namespace snug::detail
