#include <algorithm>

#include "fusion/fuse.h"
#include "ir/editor.h"
#include "passes/passes.h"

namespace snug::detail {
namespace {

using loop::Access;
using loop::Loop;

// The most instructions for an element that are worth repeating, for each broadcast use or in each of several
// loops.
constexpr int cheap_to_broadcast = 4;
constexpr int cheap_to_repeat = 8;
// Storing a value of this size takes less time than the launch that stores it, so it is inlined whatever it
// reads, and a few such values may be held for that.
constexpr int64_t small_value = 64_KiB;
constexpr int64_t few_bytes_held = 4 * small_value;

bool pays(const Editor& editor, size_t from, size_t into, const Access& use, size_t last_reduction) {
  const Loop& producer = *editor.loop(from);
  const Loop& consumer = *editor.loop(into);
  const int64_t written = producer.outputs[0].traffic(producer.shape);
  int64_t read = 0;
  for (const Access& input : producer.inputs) read += input.traffic(producer.shape);

  const int cost = producer.program.cost();
  const bool is_broadcast =
      use.traffic(consumer.shape) <= element_count(consumer.shape) * itemsize(use.dtype) / 2;
  if (is_broadcast && cost > cheap_to_broadcast) return false;

  // The slack is for operands that are broadcast, such as a row's mean.
  const int64_t about_as_much = written + written / 4;
  // A slice or a gathered row keeps all of its tensor alive. And a solver's `x += step * direction`, put off
  // from one dot product to the next, would keep every direction.
  if (editor.bytes_held(from, into, last_reduction) > std::max(about_as_much, few_bytes_held)) return false;

  const bool is_stored_anyway =
      !editor.is_temporary(*use.storage) || !editor.is_read_by_loops_only(*use.storage);
  if (is_stored_anyway) return cost <= cheap_to_repeat && read <= written / 2;
  if (editor.readers(*use.storage).size() > 1) return cost <= cheap_to_repeat && read <= about_as_much;
  // Far from the producer, its inputs could no longer be dropped or tiled to meet a budget.
  return read <= about_as_much || written <= small_value || !editor.is_far(from, into);
}

bool inline_an_input(Editor& editor, size_t position, size_t last_reduction) {
  const Loop& consumer = *editor.loop(position);
  for (size_t input = 0; input < consumer.inputs.size(); ++input) {
    const Access& use = consumer.inputs[input];
    const Editor::Positions& writers = editor.writers(*use.storage);
    if (writers.size() != 1 || *writers.begin() >= position) continue;
    const size_t from = *writers.begin();
    const Loop* producer = editor.elementwise(from);
    if (producer == nullptr || producer->outputs.size() != 1 ||
        !pays(editor, from, position, use, last_reduction))
      continue;
    // The producer may itself have overwritten an input.
    const auto has_changed = [&](const Tensor& t) {
      return t.storage() == use.storage || editor.is_written_between(t, from, position);
    };
    if (std::any_of(editor.node(from).inputs.begin(), editor.node(from).inputs.end(), has_changed)) continue;

    const std::optional<Loop> joined = loop::inline_input(consumer, input, *producer);
    const auto edit = [&] {
      editor.replace(position, joined->to_node(editor.node(position).line));
      if (!editor.is_needed_after(*producer->outputs[0].storage, from)) editor.erase(from);
    };
    if (joined && editor.try_edit(edit)) return true;
  }
  return false;
}

}  // namespace

void inline_elementwise(Editor& editor) {
  size_t last_reduction = 0;
  editor.sweep([&](size_t position) {
    if (editor.loop(position) == nullptr) return;
    while (inline_an_input(editor, position, last_reduction)) {
    }
    if (editor.loop(position)->reduces()) last_reduction = position;
  });
}

}  // namespace snug::detail
