#pragma once

#include <utility>

#include "einsum/equation.h"

namespace snug::contraction {

/// The two of several terms to contract first, lower one first. Among up to 10, that starts the order with
/// the fewest multiply-adds. Among more, it is the pair that shrinks most.
std::pair<size_t, size_t> first_pair(const std::vector<LabelSet>& terms, LabelSet output,
                                     const LabelSizes& sizes);

}  // namespace snug::contraction
