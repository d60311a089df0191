#pragma once

#include <snug/plan.h>

#include <string>

namespace snug {

/// The members of the plan under their own names, with `fits`. Sizes are in bytes, and a budget that is
/// unlimited is null.
std::string to_json(const Plan& plan);

}  // namespace snug
