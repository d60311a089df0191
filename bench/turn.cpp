#include "turn.h"

#include <cstdlib>
#include <iostream>
#include <utility>

#include "harness.h"

namespace bench {
namespace {

/// Returns whether it was held.
bool hold(bool wanted) {
  static bool is_held = false;
  if (wanted != is_held && std::getenv("SNUG_BENCH_TURNS") != nullptr && !only_plans() && !only_compiles) {
    std::cout << (wanted ? "turn\n" : "done\n") << std::flush;
    if (wanted) std::cin.ignore();
  }
  return std::exchange(is_held, wanted);
}

}  // namespace

Turn::Turn(bool holds) : was_held_(hold(holds)) {}
Turn::~Turn() { hold(was_held_); }

}  // namespace bench
