#pragma once

#include "planner/usage.h"

// Rematerialisation evicts a value from memory, and computes it again where it is next read.

namespace snug::detail {

/// A temporary that is not kept across some node, and what computing it again takes.
struct Eviction {
  size_t value;
  /// Itself, and the values that it is made from and that have to be made again too.
  std::vector<size_t> remade;
};

/// Whether its writers are of no use before the cut, so that evicting it only moves them.
bool is_unread_before(const Usage& usage, size_t value, size_t cut);

/// The temporaries of `least_bytes` or more that can be evicted across the node at `cut`, the most worthwhile
/// first. Any number of them from the front can be evicted together. `excess` says for each node how much it
/// matters that memory is saved there.
std::vector<Eviction> rank_evictions(const Ir& ir, const Usage& usage, size_t cut,
                                     const std::vector<int64_t>& excess, int64_t least_bytes);

}  // namespace snug::detail
