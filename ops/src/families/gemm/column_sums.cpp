#include "gemm/column_sums.h"

#include <algorithm>

#include "codegen/launch.h"
#include "jit/module.h"
#include "scratch.h"

namespace snug::gemm {
namespace {

using loop::Access;
using loop::Fused;
using loop::Instruction;
using loop::Loop;
using Code = Instruction::Code;

struct Totals {
  Totals(const Pipelined& product, const Fused& fused) {
    const Fused::Spliced spliced = fused.writer();
    const Loop& whole = spliced.loop;
    loop = {
        .names = whole.names, .shape = {product.partial_rows(), product.columns}, .reduced = {true, false}};
    const auto of_columns = [](Access access) {
      access.strides = {0, access.strides.back()};
      return access;
    };
    std::vector<int> roots;
    for (size_t i = 0; i < whole.outputs.size(); ++i) {
      if (whole.varies_in_row(whole.outputs[i])) continue;
      roots.push_back(whole.program.results[i]);
      loop.outputs.push_back(of_columns(whole.outputs[i]));
      outputs.push_back(i + (fused.keeps_result ? 1 : 0));
    }
    const std::vector<bool> is_needed = whole.program.needed_for(roots, /*through_reductions=*/false);
    const auto load = [&](const Access& access, Source source) {
      loop.inputs.push_back(access);
      inputs.push_back(source);
      return loop.program.add({Code::load, access.dtype, {}, static_cast<int>(inputs.size()) - 1});
    };
    std::vector<int> renumbered;
    whole.program.replay([&](Instruction instruction) {
      const int id = static_cast<int>(renumbered.size());
      if (!is_needed[id]) return renumbered.emplace_back(-1);
      if (instruction.input >= 0) {
        return renumbered.emplace_back(
            load(of_columns(whole.inputs[instruction.input]), {.place = spliced.places[instruction.input]}));
      }
      if (instruction.code == Code::reduce) {
        const Tensor partials = detail::placeholder(loop.shape, f32, fused.core.outputs[0].device());
        const int64_t sum = std::ranges::find(product.sums, id) - product.sums.begin();
        instruction.args = {load(Access::of(partials), {.workspace_offset = sum * partials.nbytes()})};
      }
      return renumbered.emplace_back(loop.program.add(std::move(instruction)));
    });
    for (const int root : roots) loop.program.results.push_back(renumbered[root]);
    partial_bytes = round_up(std::ssize(product.sums) * element_count(loop.shape) * itemsize(f32), 256);
  }

  /// An input of the node, or else partial sums.
  struct Source {
    std::optional<size_t> place;
    int64_t workspace_offset = 0;
  };

  Loop loop;
  std::vector<Source> inputs;
  std::vector<size_t> outputs;
  int64_t partial_bytes;
};

}  // namespace

std::optional<std::vector<int>> column_sums(const Loop& loop) {
  std::vector<int> sums;
  if (!loop.reduces()) return sums;
  for (size_t axis = 0; axis < loop.shape.size(); ++axis) {
    if (loop.reduced[axis] != (axis + 1 < loop.shape.size() && loop.shape[axis] > 1)) return {};
  }
  const loop::Program& program = loop.program;
  const std::vector<int> stages = program.stages();
  std::vector<int> of_columns;
  for (size_t i = 0; i < loop.outputs.size(); ++i) {
    if (stages[program.results[i]] != (loop.varies_in_row(loop.outputs[i]) ? 0 : 1)) return {};
    if (stages[program.results[i]] == 1) of_columns.push_back(program.results[i]);
  }
  const std::vector<bool> is_late = program.needed_for(of_columns, /*through_reductions=*/false);
  for (int id = 0; id < std::ssize(program.code); ++id) {
    const Instruction& instruction = program.code[id];
    if (is_late[id] && instruction.input >= 0 && varies_along_rows(loop.inputs[instruction.input])) return {};
    if (instruction.code != Code::reduce) continue;
    if (instruction.reduction != loop::Reduction::sum || instruction.dtype != f32) return {};
    sums.push_back(id);
  }
  return sums;
}

int64_t totals_workspace(const Pipelined& product, const Fused& fused) {
  if (product.sums.empty()) return 0;
  const Totals totals(product, fused);
  return totals.partial_bytes + codegen::workspace_for({totals.loop});
}

std::unique_ptr<Launch> prepare_totals(const Pipelined& product, const Fused& fused, const Target& target) {
  const Totals totals(product, fused);
  const std::shared_ptr<Launch> launch = codegen::prepare({totals.loop}, target);
  return jit::make_launch([launch, inputs = totals.inputs, outputs = totals.outputs,
                           partial_bytes = totals.partial_bytes](const Addresses& at) {
    auto* const workspace = static_cast<std::byte*>(at.workspace);
    Addresses own{.workspace = workspace + partial_bytes, .stream = at.stream};
    for (const auto& [place, offset] : inputs)
      own.inputs.push_back(place ? at.inputs[*place] : workspace + offset);
    for (const size_t place : outputs) own.outputs.push_back(at.outputs[place]);
    launch->enqueue(own);
  });
}

}  // namespace snug::gemm
