// How a loop whose results are sums or extremes runs in tiles along a reduced axis.

#include <algorithm>

#include "fusion/loop_op.h"

namespace snug::loop {
namespace {

using Code = Instruction::Code;

/// The value before it is rounded for storing.
int unrounded(const Program& program, int id) {
  const Instruction& instruction = program.code[id];
  if (instruction.code != Code::cast) return id;
  const int source = instruction.args[0];
  return program.code[source].dtype == compute_dtype(instruction.dtype) ? source : id;
}

/// Whether the value is a plain sum, perhaps scaled as a mean is.
bool is_sum(const Loop& loop, const std::vector<int>& stages, int id) {
  const Instruction& instruction = loop.program.code[id];
  if (instruction.code == Code::reduce) return instruction.reduction == Reduction::sum && stages[id] == 1;
  if (instruction.code != Code::apply) return false;
  const std::string_view name = instruction.op->name;
  if (name != "multiply" && name != "divide") return false;
  const Instruction& factor = loop.program.code[instruction.args[1]];
  return factor.code == Code::load && !loop.varies_in_row(loop.inputs[factor.input]) &&
         is_sum(loop, stages, instruction.args[0]);
}

/// The op that joins the tiles' shares of the value. Null if there is none.
const pointwise::Row* joiner_of(const Loop& loop, const std::vector<int>& stages, int id) {
  if (is_sum(loop, stages, id)) return &pointwise::row("add");
  const Instruction& instruction = loop.program.code[id];
  if (instruction.code != Code::reduce || stages[id] != 1) return nullptr;
  if (instruction.reduction == Reduction::max) return &pointwise::row("maximum");
  return instruction.reduction == Reduction::min ? &pointwise::row("minimum") : nullptr;
}

/// A tile may have a single term, and a loop reduces no axis of size 1.
void drop_sums_of_one(Loop& loop) {
  for (size_t axis = 0; axis < loop.shape.size(); ++axis)
    loop.reduced[axis] = loop.reduced[axis] && loop.shape[axis] != 1;
  if (loop.reduces()) return;
  const auto skip_sum = [&](int& id) {
    if (loop.program.code[id].code == Code::reduce) id = loop.program.code[id].args[0];
  };
  for (Instruction& instruction : loop.program.code) std::ranges::for_each(instruction.args, skip_sum);
  std::ranges::for_each(loop.program.results, skip_sum);
}

}  // namespace

std::vector<ParallelAxis> LoopOp::summed_axes(const Operands& operands) const {
  if (!unbound_.reduces()) return {};
  const Loop loop = bind(operands);
  const std::vector<int> stages = loop.program.stages();
  for (size_t i = 0; i < loop.outputs.size(); ++i) {
    const Access& output = loop.outputs[i];
    const int total = unrounded(loop.program, loop.program.results[i]);
    if (loop.varies_in_row(output) || output.dtype == boolean || joiner_of(loop, stages, total) == nullptr ||
        loop.program.code[total].dtype != compute_dtype(output.dtype)) {
      return {};
    }
  }
  return axes_that(operands, /*are_reduced=*/true);
}

Node LoopOp::add_tile(const Node& tile, bool is_first) const {
  Loop loop = bind(tile);
  loop.plain_reference = nullptr;
  Program& program = loop.program;
  const std::vector<int> stages = program.stages();
  for (size_t i = 0; i < loop.outputs.size(); ++i) {
    int total = unrounded(program, program.results[i]);
    const DType dtype = loop.outputs[i].dtype;
    if (!is_first) {
      const int before =
          program.add({.code = Code::load, .dtype = dtype, .input = loop.add_input(loop.outputs[i])});
      total = program.add({.code = Code::apply,
                           .dtype = dtype,
                           .args = {total, before},
                           .op = joiner_of(loop, stages, total)});
    }
    program.results[i] = total;
  }
  drop_sums_of_one(loop);
  loop.prune();
  return loop.to_node(tile.line);
}

}  // namespace snug::loop
