#pragma once

#include "gemm/pipelined.h"

// An epilogue's sums over all rows, such as a bias's gradient. The pipelined kernel leaves a row of partial
// sums in the workspace for each 64 rows, and a generated loop adds those up.

namespace snug::gemm {

/// The loop's reductions, if all are sums in f32 over every row that only outputs of one value a column need.
std::optional<std::vector<int>> column_sums(const loop::Loop& loop);

/// The partial sums, and then what that loop needs.
int64_t totals_workspace(const Pipelined& product, const loop::Fused& fused);
/// That loop, which also computes the outputs that need the sums. It takes the addresses of the whole node.
std::unique_ptr<Launch> prepare_totals(const Pipelined& product, const loop::Fused& fused,
                                       const Target& target);

}  // namespace snug::gemm
