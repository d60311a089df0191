#pragma once

#include "gemm/problem.h"

namespace snug::gemm {

/// Our own kernel, for any dtypes and strides. It converts operands as it reads them, and uses no tensor
/// cores.
std::unique_ptr<Launch> prepare_tiled(const Problem& problem, const Target& target);

}  // namespace snug::gemm
