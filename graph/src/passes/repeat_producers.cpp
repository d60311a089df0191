// A mask is as large as the scores, and is read by both passes of every layer. Computed from positions or
// from a few vectors, it is cheaper for each reader to compute it again than to read it.

#include <algorithm>

#include "fusion/heavy_op.h"
#include "ir/editor.h"
#include "loop/axis_map.h"
#include "passes/passes.h"

namespace snug::detail {
namespace {

using loop::Access;
using loop::Instruction;
using loop::Loop;

// The most instructions for an element: about what its share of the op costs.
constexpr int most_cost = 48;
// A value for each row or each column takes little memory, so it is repeated only if it is nearly free.
constexpr int cheap_vector = 4;
// A producer must read so many times less than it writes.
constexpr int64_t least_saving = 4;
// What it reads does not count if that can be repeated too, up to so many loops back.
constexpr int most_depth = 4;

/// `reader`, over the same axes, computing one of its inputs.
std::optional<Loop> computing(Loop reader, int input, Loop producer) {
  producer.coalesce(Access(producer.outputs[0]));
  const size_t rank = reader.shape.size();
  const auto map = loop::AxisMap::find(reader, reader.inputs[input], producer.shape, producer.outputs[0]);
  if (!map || reader.shape.size() != rank) return {};
  Loop joined = map->apply(producer, reader.shape);
  joined.names.insert(joined.names.end(), reader.names.begin(), reader.names.end());
  joined.outputs = reader.outputs;
  joined.plain_reference = nullptr;
  const int value = joined.program.results[0];
  joined.program.results = reader.program.replay([&](Instruction instruction) {
    if (instruction.input == input) return value;
    if (instruction.input >= 0) instruction.input = joined.add_input(reader.inputs[instruction.input]);
    return joined.program.add(std::move(instruction));
  });
  return joined;
}

/// The position of the loop that makes `use`, if the node at `position` may repeat it.
std::optional<size_t> producer_of(const Editor& editor, const Access& use, size_t position, int depth = 0) {
  const Editor::Positions& writers = editor.writers(*use.storage);
  if (!editor.is_temporary(*use.storage) || writers.size() != 1 || *writers.begin() >= position) return {};
  const size_t from = *writers.begin();
  const Loop* producer = editor.elementwise(from);
  if (producer == nullptr || producer->outputs.size() != 1 || producer->outputs[0].dtype != use.dtype)
    return {};
  const bool is_vector = use.strides.size() < 2 || use.strides.back() == 0 || use.strides.end()[-2] == 0;
  if (depth == 0 && is_vector && producer->program.cost() > cheap_vector) return {};
  int64_t read = 0;
  for (const Access& input : producer->inputs) {
    if (input.indexed || editor.is_written_between(input.tensor(producer->shape), from, position)) return {};
    if (depth == most_depth || !producer_of(editor, input, position, depth + 1))
      read += input.traffic(producer->shape);
  }
  if (read > producer->outputs[0].traffic(producer->shape) / least_saving) return {};
  return from;
}

/// Some of the node's blocks store their results while others still compute the prologue.
bool overwrites(const Node& node, const Loop& prologue) {
  return std::ranges::any_of(prologue.inputs, [&](const Access& input) {
    return std::ranges::any_of(node.outputs, [&](const Tensor& t) { return t.storage() == input.storage; });
  });
}

bool repeat_a_producer(Editor& editor, size_t position) {
  loop::Fused fused = loop::Fused::of(editor.node(position)).value();
  const loop::HeavyOp& op = *loop::HeavyOp::of(fused.core);
  const std::optional<size_t> operand = op.repeated_input(fused.core);
  if (!operand) return false;
  const Loop reader = fused.reader(*operand).loop;
  for (int input = 0; input < std::ssize(reader.inputs); ++input) {
    const std::optional<size_t> from = producer_of(editor, reader.inputs[input], position);
    if (!from) continue;
    std::optional<Loop> prologue = computing(reader, input, *editor.loop(*from));
    if (!prologue || prologue->program.cost() > most_cost || overwrites(editor.node(position), *prologue))
      continue;
    fused.core.inputs[*operand] = prologue->outputs[0].tensor(prologue->shape);
    fused.prologue = {*operand, std::move(*prologue)};
    std::optional<Node> joined = op.lower(fused);
    const auto edit = [&] {
      editor.replace(position, std::move(*joined));
      if (editor.readers(*reader.inputs[input].storage).empty()) editor.erase(*from);
    };
    if (joined && editor.try_edit(edit)) return true;
  }
  return false;
}

}  // namespace

void repeat_producers(Editor& editor) {
  editor.sweep([&](size_t position) {
    while (loop::HeavyOp::of(editor.node(position)) != nullptr && repeat_a_producer(editor, position)) {
    }
  });
}

}  // namespace snug::detail
