#pragma once

#include <snug/op.h>

#include <optional>

#include "gemm/settings.h"

namespace snug::gemm {

/// One use of a GemmOp.
struct Gemm {
  Operands operands;
  Settings settings;
};

/// A GEMM that also does the work of the elementwise `consumer` of its result, if that is made of additions,
/// an activation, a cast to the accumulator's dtype or a copy, and if the product itself gets no slower.
std::optional<Gemm> with_epilogue(const Gemm& gemm, const Node& consumer);

}  // namespace snug::gemm
