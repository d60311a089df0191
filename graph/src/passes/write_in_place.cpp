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

void write_in_place(Editor& editor) {
  Renames renames;
  editor.sweep([&](size_t position) {
    if (editor.loop(position) != nullptr) find_renames(editor, position, renames);
  });

  // From the back, so that the rest of a chain of renames has been shortened to one link.
  const auto is_renamed = [&](const Tensor& t) { return renames.contains(t.storage().get()); };
  for (size_t position = editor.size(); position-- > 0;) {
    const Node& given = editor.node(position);
    if (std::ranges::none_of(given.inputs, is_renamed) && std::ranges::none_of(given.outputs, is_renamed))
      continue;
    Node node = given;
    transform_operands(node, [&](const Tensor& t) {
      const auto renamed = renames.find(t.storage().get());
      if (renamed == renames.end()) return t;
      for (auto next = renamed; next != renames.end(); next = renames.find(renamed->second.get()))
        renamed->second = next->second;
      return with_storage(t, renamed->second);
    });
    editor.replace(position, std::move(node));
  }
}

}  // namespace snug::detail
