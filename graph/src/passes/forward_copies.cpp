#include "ir/editor.h"
#include "ir/trace.h"
#include "passes/passes.h"

namespace snug::detail {
namespace {

bool is_needless_copy(const Editor& editor, size_t position) {
  const loop::Loop* loop = editor.elementwise(position);
  if (loop == nullptr || !loop->is_copy()) return false;
  const loop::Access& from = loop->inputs[0];
  const loop::Access& to = loop->outputs[0];
  const Node& node = editor.node(position);
  const Editor::Positions& readers = editor.readers(*to.storage);
  // Ops were promised aligned storage when they were called.
  return from.dtype == to.dtype && from.strides == to.strides &&
         node.inputs[0].alignment() >= input_alignment && editor.is_temporary(*to.storage) &&
         covers_storage(node.outputs[0]) && editor.writers(*to.storage).size() == 1 && !readers.empty() &&
         !editor.is_written_between(node.inputs[0], position, *readers.rbegin() + 1) &&
         editor.bytes_held(position, *readers.rbegin()) <= to.storage->bytes();
}

void forward(Editor& editor, size_t position) {
  const Tensor from = editor.node(position).inputs[0];
  const Tensor to = editor.node(position).outputs[0];
  const int64_t shift = (from.layout().offset - to.layout().offset) * itemsize(to.dtype());
  for (const size_t reader : Editor::Positions(editor.readers(*to.storage()))) {
    Node node = editor.node(reader);
    transform_operands(node, [&](const Tensor& t) {
      if (t.storage() != to.storage()) return t;
      return Tensor(from.storage(), t.dtype(),
                    {t.shape(), t.strides(), t.layout().offset + shift / itemsize(t.dtype())});
    });
    editor.replace(reader, std::move(node));
  }
  editor.erase(position);
}

}  // namespace

void forward_copies(Editor& editor) {
  editor.sweep([&](size_t position) {
    if (is_needless_copy(editor, position)) editor.try_edit([&] { forward(editor, position); });
  });
}

}  // namespace snug::detail
