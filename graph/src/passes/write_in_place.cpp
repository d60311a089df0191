#include <algorithm>

#include "ir/editor.h"
#include "passes/passes.h"

namespace snug::detail {
namespace {

using loop::Access;
using loop::Loop;
using Renames = std::unordered_map<const Storage*, std::shared_ptr<Storage>>;

/// Whether each point reads `input` just where it writes `output`, and nothing else of that storage.
bool can_share(const Loop& loop, const Access& input, const Access& output) {
  Access moved = input;
  moved.storage = output.storage;
  const auto is_elsewhere = [&](const Access& other) {
    return other.storage == input.storage && &other != &input;
  };
  return moved == output && input.storage->bytes() == output.storage->bytes() &&
         std::none_of(loop.inputs.begin(), loop.inputs.end(), is_elsewhere) &&
         std::none_of(loop.outputs.begin(), loop.outputs.end(), is_elsewhere);
}

/// Each input that the loop can overwrite becomes the storage of that output, from its own start on.
void find_renames(const Editor& editor, size_t position, Renames& renames) {
  const Loop& loop = *editor.loop(position);
  for (size_t i = 0; i < loop.outputs.size(); ++i) {
    const Access& output = loop.outputs[i];
    const auto is_this = [&](const Tensor& t) { return t.storage() == output.storage; };
    const Node& node = editor.node(position);
    const bool is_new = !editor.has_values_at_start(*output.storage) &&
                        !editor.previous_use(*output.storage, position) &&
                        std::none_of(node.inputs.begin(), node.inputs.end(), is_this);
    if (!is_new || !covers_storage(node.outputs[i]) || loop.reduces() != loop.varies_in_row(output)) continue;
    for (const Access& input : loop.inputs) {
      if (editor.is_needed_after(*input.storage, position) || !can_share(loop, input, output)) continue;
      if (renames.try_emplace(input.storage.get(), output.storage).second) break;
    }
  }
}

}  // namespace

Ir write_in_place(Ir ir) {
  Editor editor(std::move(ir));
  Renames renames;
  editor.sweep([&](size_t position) {
    if (editor.loop(position) != nullptr) find_renames(editor, position, renames);
  });
  ir = std::move(editor).finish();

  // From the back, so that the rest of a chain of renames has been shortened to one link.
  for (auto node = ir.nodes.rbegin(); node != ir.nodes.rend(); ++node) {
    transform_operands(*node, [&](const Tensor& t) {
      const auto renamed = renames.find(t.storage().get());
      if (renamed == renames.end()) return t;
      for (auto next = renamed; next != renames.end(); next = renames.find(renamed->second.get()))
        renamed->second = next->second;
      return with_storage(t, renamed->second);
    });
  }
  return ir;
}

}  // namespace snug::detail
