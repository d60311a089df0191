#include <snug/views.h>

#include <algorithm>

#include "ir/editor.h"
#include "passes/passes.h"

namespace snug::detail {
namespace {

/// The only one of `tensors` in `storage`, if there is just one.
const Tensor* only_view(const std::vector<Tensor>& tensors, const std::shared_ptr<Storage>& storage) {
  const auto is_in = [&](const Tensor& t) { return t.storage() == storage; };
  return std::count_if(tensors.begin(), tensors.end(), is_in) == 1
             ? &*std::find_if(tensors.begin(), tensors.end(), is_in)
             : nullptr;
}

/// Whether the loop at `position` takes all of `value`, each element once, and nothing can see `value`
/// afterwards.
bool consumes(const Editor& editor, size_t position, const Tensor& value) {
  if (editor.elementwise(position) == nullptr || !covers_storage(value)) return false;
  const Node& node = editor.node(position);
  const Tensor* read = only_view(node.inputs, value.storage());
  if (read == nullptr || node.outputs.size() != 1 || !covers_storage(*read) || read->size() != value.size())
    return false;
  return same_view(*read, node.outputs[0]) || !editor.is_needed_after(*value.storage(), position);
}

/// Such a cast is free inside the loops that read it, and absorbing it would store twice the bytes.
bool widens_for_loops(const Editor& editor, size_t position) {
  const loop::Loop& cast = *editor.loop(position);
  const Storage& wide = *cast.outputs[0].storage;
  const Editor::Positions& readers = editor.readers(wide);
  return cast.is_copy() && itemsize(cast.outputs[0].dtype) > itemsize(cast.inputs[0].dtype) &&
         editor.is_temporary(wide) && editor.writers(wide).size() == 1 &&
         std::all_of(readers.begin(), readers.end(),
                     [&](size_t reader) { return editor.loop(reader) != nullptr; });
}

/// Returns the position of the node, if it has absorbed a consumer.
std::optional<size_t> absorb_a_consumer(Editor& editor, size_t position) {
  const Node& node = editor.node(position);
  for (size_t output = 0; output < node.outputs.size(); ++output) {
    const std::optional<size_t> next = editor.next_use(*node.outputs[output].storage(), position);
    if (!next || !consumes(editor, *next, node.outputs[output]) || widens_for_loops(editor, *next)) continue;
    const bool consumer_moves = editor.can_move(*next, position);
    if (!consumer_moves && !editor.can_move(position, *next)) continue;
    if (std::optional<Node> joined = node.op->absorb_consumer(node, output, editor.node(*next))) {
      editor.erase(consumer_moves ? *next : position);
      editor.replace(consumer_moves ? position : *next, std::move(*joined));
      return consumer_moves ? position : *next;
    }
  }
  return {};
}

bool absorb_a_producer(Editor& editor, size_t position) {
  const Node& node = editor.node(position);
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const std::shared_ptr<Storage>& storage = node.inputs[input].storage();
    const Editor::Positions& writers = editor.writers(*storage);
    if (!editor.is_temporary(*storage) || writers.size() != 1 || editor.readers(*storage).size() != 1)
      continue;
    const size_t producer = *writers.begin();
    if (producer >= position || editor.elementwise(producer) == nullptr ||
        editor.node(producer).outputs.size() != 1 || only_view(node.inputs, storage) == nullptr ||
        !editor.can_move(producer, position)) {
      continue;
    }
    if (std::optional<Node> joined = node.op->absorb_producer(node, input, editor.node(producer))) {
      editor.erase(producer);
      editor.replace(position, std::move(*joined));
      return true;
    }
  }
  return false;
}

}  // namespace

Ir fold_neighbours(Ir ir) {
  Editor editor(std::move(ir));
  for (size_t position = 0; position < editor.size(); ++position) {
    if (!editor.has_node(position) || editor.loop(position) != nullptr) continue;
    while (absorb_a_producer(editor, position)) {
    }
    // A node that moves later is met again there.
    while (absorb_a_consumer(editor, position) == position) {
    }
  }
  return std::move(editor).finish();
}

}  // namespace snug::detail
