#pragma once

#include <snug/snug.h>

#include <vector>

namespace example {

/// Prints a graph's memory map, the time of a replay, the peak memory so far and its check against Eigen.
/// Returns whether that check passed.
bool report(const snug::AnyGraph& graph, const std::vector<snug::Tensor>& inputs = {});

}  // namespace example
