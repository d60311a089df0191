#pragma once

#include <snug/views.h>

#include "loop/loop.h"

// For the passes that add to the program of a loop.

namespace snug::detail {

/// Makes `t`, which broadcasts to the loop's shape, an input. The caller places the instruction.
inline loop::Instruction load_of(loop::Loop& loop, const Tensor& t) {
  return {loop::Instruction::Code::load,
          t.dtype(),
          {},
          loop.add_input(loop::Access::of(broadcast_to(t, loop.shape)))};
}

/// Appends a pointwise op whose result has the dtype of `a`, and returns its number.
inline int add_binary(loop::Loop& loop, std::string_view op, int a, int b) {
  return loop.program.add(
      {loop::Instruction::Code::apply, loop.program.code[a].dtype, {a, b}, -1, &pointwise::row(op)});
}

}  // namespace snug::detail
