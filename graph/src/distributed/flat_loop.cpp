#include "distributed/flat_loop.h"

#include <algorithm>

namespace snug::detail {
namespace {

using loop::Access;
using loop::Instruction;
using loop::Loop;

bool is_reduction(const Instruction& instruction) { return instruction.code == Instruction::Code::reduce; }

int reduction_in(const Loop& loop) {
  return static_cast<int>(std::ranges::find_if(loop.program.code, is_reduction) - loop.program.code.begin());
}

/// Whether it has one reduction, of which partial results can be reduced again, and after it only scalars.
bool splits_in_stages(const Loop& loop) {
  const std::vector<Instruction>& code = loop.program.code;
  if (loop.row_count() != 1 || loop.outputs.size() != 1 || !is_uniform(loop.outputs[0]) ||
      std::ranges::count_if(code, is_reduction) != 1 || code[reduction_in(loop)].args.size() != 1) {
    return false;
  }
  const std::vector<bool> is_after = loop.program.needed_for(loop.program.results, false);
  for (size_t id = 0; id < code.size(); ++id) {
    if (is_after[id] && code[id].input >= 0 && !is_uniform(loop.inputs[code[id].input])) return false;
  }
  return !is_after[code[reduction_in(loop)].args[0]];
}

}  // namespace

bool is_uniform(const Access& access) { return !access.indexed && !access.fastest_axis(); }

std::optional<Loop> flattened(Loop loop, const Access& lead) {
  const int64_t points = element_count(loop.shape);
  if (lead.indexed || lead.offset != 0 || !lead.tensor(loop.shape).layout().is_dense() ||
      points * itemsize(lead.dtype) != lead.storage->bytes() || (loop.reduces() && !splits_in_stages(loop))) {
    return {};
  }
  for (auto* accesses : {&loop.inputs, &loop.outputs}) {
    for (Access& access : *accesses) {
      if (!is_uniform(access) && (access.indexed || access.strides != lead.strides)) return {};
      access.strides = {is_uniform(access) ? 0 : 1};
    }
  }
  loop.reduced = {loop.reduces()};
  loop.shape = {points};
  loop.plain_reference = nullptr;
  return loop;
}

DType partial_dtype(const Loop& flat) { return flat.program.code[reduction_in(flat)].dtype; }

Loop first_stage(Loop flat, const Tensor& partial) {
  flat.program.results = {reduction_in(flat)};
  flat.outputs = {{partial.storage(), partial.dtype(), {0}}};
  flat.prune();
  return flat;
}

Loop second_stage(Loop flat, const Tensor& partials) {
  const int reduced_value = flat.program.code[reduction_in(flat)].args[0];
  flat.program.code[reduced_value] = {.code = Instruction::Code::load,
                                      .dtype = partials.dtype(),
                                      .input = flat.add_input(Access::of(partials))};
  flat.shape = partials.shape();
  flat.prune();
  return flat;
}

}  // namespace snug::detail
