#include <algorithm>

#include "ir/editor.h"
#include "loop/fuse.h"
#include "passes/passes.h"

namespace snug::detail {
namespace {

using loop::Access;
using loop::Loop;

// The most instructions for an element that are worth repeating, for each broadcast use or in each of several
// loops.
constexpr int cheap_to_broadcast = 4;
constexpr int cheap_to_repeat = 8;

bool pays(const Editor& editor, size_t from, size_t into, const Access& use) {
  const Loop& producer = *editor.loop(from);
  const Loop& consumer = *editor.loop(into);
  const int64_t written = producer.outputs[0].traffic(producer.shape);
  int64_t read = 0;
  for (const Access& input : producer.inputs) read += input.traffic(producer.shape);

  const int cost = producer.program.cost();
  const bool is_broadcast =
      use.traffic(consumer.shape) <= element_count(consumer.shape) * itemsize(use.dtype) / 2;
  if (is_broadcast && cost > cheap_to_broadcast) return false;

  const Editor::Positions& readers = editor.readers(*use.storage);
  const bool is_stored_anyway = !editor.is_temporary(*use.storage) ||
                                std::any_of(readers.begin(), readers.end(),
                                            [&](size_t reader) { return editor.loop(reader) == nullptr; });
  if (is_stored_anyway) return cost <= cheap_to_repeat && read <= written / 2;
  // The slack is for operands that are broadcast, such as a row's mean.
  const bool reads_no_more = read <= written + written / 4;
  if (readers.size() > 1) return cost <= cheap_to_repeat && reads_no_more;
  // Its inputs would be held until the consumer runs.
  return reads_no_more || written <= 64_KiB || !editor.is_far(from, into);
}

bool inline_an_input(Editor& editor, size_t position) {
  const Loop& consumer = *editor.loop(position);
  for (size_t input = 0; input < consumer.inputs.size(); ++input) {
    const Access& use = consumer.inputs[input];
    const Editor::Positions& writers = editor.writers(*use.storage);
    if (writers.size() != 1 || *writers.begin() >= position) continue;
    const size_t from = *writers.begin();
    const Loop* producer = editor.elementwise(from);
    if (producer == nullptr || producer->outputs.size() != 1 || !pays(editor, from, position, use)) continue;
    // The producer may itself have overwritten an input.
    const auto has_changed = [&](const Tensor& t) {
      return t.storage() == use.storage || editor.is_written_between(t, from, position);
    };
    if (std::any_of(editor.node(from).inputs.begin(), editor.node(from).inputs.end(), has_changed)) continue;

    if (const std::optional<Loop> joined = loop::inline_input(consumer, input, *producer)) {
      editor.replace(position, joined->to_node(editor.node(position).line));
      if (!editor.is_needed_after(*producer->outputs[0].storage, from)) editor.erase(from);
      return true;
    }
  }
  return false;
}

}  // namespace

Ir inline_elementwise(Ir ir) {
  Editor editor(std::move(ir));
  for (size_t position = 0; position < editor.size(); ++position) {
    while (editor.loop(position) != nullptr && inline_an_input(editor, position)) {
    }
  }
  return std::move(editor).finish();
}

}  // namespace snug::detail
