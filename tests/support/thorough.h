#pragma once

#include <cstdlib>

namespace snug::test {

/// Whether to run in full what is usually cut short, or takes turns.
inline bool is_thorough() { return std::getenv("SNUG_TEST_THOROUGHLY") != nullptr; }

}  // namespace snug::test
