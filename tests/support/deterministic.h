#pragma once

#include <snug/settings.h>

namespace snug::test {

/// Turns the deterministic mode on until the end of the scope.
struct Deterministic {
  Deterministic() { set_deterministic(true); }
  ~Deterministic() { set_deterministic(false); }
  Deterministic(const Deterministic&) = delete;
  Deterministic& operator=(const Deterministic&) = delete;
};

}  // namespace snug::test
