#include <algorithm>

#include "ir/editor.h"
#include "ir/trace.h"
#include "passes/passes.h"

namespace snug::detail {
namespace {

/// Whether the node copies between views that have the same dtype and strides.
bool is_plain_copy(const Editor& editor, size_t position) {
  const loop::Loop* loop = editor.elementwise(position);
  return loop != nullptr && loop->is_copy() && loop->inputs[0].dtype == loop->outputs[0].dtype &&
         loop->inputs[0].strides == loop->outputs[0].strides;
}

bool can_read_source(const Editor& editor, size_t position) {
  const loop::Access& to = editor.loop(position)->outputs[0];
  const Node& node = editor.node(position);
  const Editor::Positions& readers = editor.readers(*to.storage);
  // Ops were promised aligned storage when they were called.
  return node.inputs[0].alignment() >= input_alignment && editor.is_temporary(*to.storage) &&
         covers_storage(node.outputs[0]) && editor.writers(*to.storage).size() == 1 && !readers.empty() &&
         !editor.is_written_between(node.inputs[0], position, *readers.rbegin() + 1) &&
         editor.bytes_held(position, *readers.rbegin()) <= to.storage->bytes();
}

/// The nodes that touch the storage, but for the one at `position`.
Editor::Positions other_users(const Editor& editor, const Storage& storage, size_t position) {
  Editor::Positions users = editor.readers(storage);
  users.insert(editor.writers(storage).begin(), editor.writers(storage).end());
  users.erase(position);
  return users;
}

bool can_write_destination(const Editor& editor, size_t position) {
  const Tensor& from = editor.node(position).inputs[0];
  const Tensor& to = editor.node(position).outputs[0];
  const Storage& source = *from.storage();
  const Storage& destination = *to.storage();
  if (!editor.is_temporary(source) || !covers_storage(from) || to.alignment() < input_alignment ||
      editor.has_values_at_start(destination) ||
      editor.writers(source).upper_bound(position) != editor.writers(source).end())
    return false;
  const auto [first, last] = editor.lifetime(source).value();
  const auto is_obstacle = [&](size_t user) {
    return editor.node(user).op->has_side_effects() || editor.readers(destination).contains(user) ||
           editor.writers(destination).contains(user);
  };
  // A destination that is in use already costs no memory.
  return editor.previous_use(destination, first) && !editor.is_read_between(to, first, position) &&
         !editor.is_written_between(to, first, position) && !editor.is_written_between(to, position, last) &&
         std::ranges::none_of(other_users(editor, source, position), is_obstacle);
}

/// Erases the copy at `position`, and puts `kept`, which is one side of it, for the other side.
void elide(Editor& editor, size_t position, const Tensor& dropped, const Tensor& kept) {
  const int64_t shift = (kept.layout().offset - dropped.layout().offset) * itemsize(kept.dtype());
  for (const size_t user : other_users(editor, *dropped.storage(), position)) {
    Node node = editor.node(user);
    transform_operands(node, [&](const Tensor& t) {
      if (t.storage() != dropped.storage()) return t;
      return Tensor(kept.storage(), t.dtype(),
                    {t.shape(), t.strides(), t.layout().offset + shift / itemsize(t.dtype())});
    });
    editor.replace(user, std::move(node));
  }
  editor.erase(position);
}

}  // namespace

void forward_copies(Editor& editor) {
  editor.sweep([&](size_t position) {
    if (!is_plain_copy(editor, position) || !can_read_source(editor, position)) return;
    const Node copy = editor.node(position);
    editor.try_edit([&] { elide(editor, position, copy.outputs[0], copy.inputs[0]); });
  });
}

void write_to_destinations(Editor& editor) {
  editor.sweep([&](size_t position) {
    if (!is_plain_copy(editor, position) || !can_write_destination(editor, position)) return;
    const Node copy = editor.node(position);
    editor.try_edit([&] { elide(editor, position, copy.inputs[0], copy.outputs[0]); });
  });
}

}  // namespace snug::detail
