#pragma once

#include "codegen/subkernel.h"

// The names by which families/gemm knows a subkernel.

namespace snug::codegen {

using Part = Subkernel;
inline constexpr auto& shared_rows_part = shared_rows_subkernel;

}  // namespace snug::codegen
