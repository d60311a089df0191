#include <algorithm>

#include "ir/editor.h"
#include "passes/passes.h"

namespace snug::detail {

void remove_dead_code(Editor& editor) {
  for (size_t position = editor.size(); position-- > 0;) {
    if (!editor.has_node(position)) continue;
    const Node& node = editor.node(position);
    const auto is_dead = [&](const Tensor& t) { return !editor.is_needed_after(*t.storage(), position); };
    if (!node.op->has_side_effects() && std::all_of(node.outputs.begin(), node.outputs.end(), is_dead)) {
      editor.erase(position);
    } else {
      editor.drop_unneeded_outputs(position);
    }
  }
}

}  // namespace snug::detail
