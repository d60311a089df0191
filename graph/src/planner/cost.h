#pragma once

#include "ir/ir.h"

// A roofline model of an H100. It is the same for every card, so that a plan does not depend on where it is
// made.

namespace snug::detail {

inline constexpr double launch_seconds = 3e-6;
inline constexpr double bytes_per_second = 2.7e12;

/// The bytes that a node must read and write.
int64_t traffic_of(const Node& node);
double expected_seconds(const Node& node);

}  // namespace snug::detail
