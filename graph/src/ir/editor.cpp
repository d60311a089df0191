#include "ir/editor.h"

#include <snug/views.h>

#include <algorithm>

namespace snug::detail {

Editor::Editor(Ir ir) : ir_(std::move(ir)), entries_(ir_.nodes.size()), heavy_ops_before_(1, 0) {
  for (const Tensor& t : ir_.inputs) boundary_.insert(t.storage().get());
  for (const Tensor& t : ir_.outputs) boundary_.insert(t.storage().get());
  for (size_t position = 0; position < size(); ++position) {
    replace(position, std::move(ir_.nodes[position]));
    heavy_ops_before_.push_back(heavy_ops_before_.back() + (loop::is_loop(node(position)) ? 0 : 1));
  }
  ir_.nodes.clear();
}

Ir Editor::finish() && {
  for (Entry& entry : entries_) {
    if (entry.node.op) ir_.nodes.push_back(std::move(entry.node));
  }
  return std::move(ir_);
}

const loop::Loop* Editor::loop(size_t position) const {
  std::optional<loop::Loop>& loop = entries_[position].loop;
  if (!loop) loop = loop::Loop::of(node(position));
  return loop ? &*loop : nullptr;
}

const loop::Loop* Editor::elementwise(size_t position) const {
  const loop::Loop* found = loop(position);
  return found != nullptr && !found->reduces() ? found : nullptr;
}

void Editor::replace(size_t position, Node node) {
  const auto users = [&](const Tensor& t, bool is_output) -> Positions& {
    Uses& of_storage = uses_[t.storage().get()];
    return is_output ? of_storage.writers : of_storage.readers;
  };
  Entry& entry = entries_[position];
  for_each_addressed(entry.node,
                     [&](const Tensor& t, bool is_output) { users(t, is_output).erase(position); });
  for_each_addressed(node, [&](const Tensor& t, bool is_output) { users(t, is_output).insert(position); });
  entry.loop.reset();
  entry.node = std::move(node);
}

void Editor::drop_unneeded_outputs(size_t position) {
  if (node(position).outputs.size() < 2 || loop(position) == nullptr) return;
  const loop::Loop& whole = *loop(position);
  const auto is_needed = [&](const loop::Access& output) {
    return is_needed_after(*output.storage, position);
  };
  const auto needed = std::count_if(whole.outputs.begin(), whole.outputs.end(), is_needed);
  if (needed == 0 || needed == std::ssize(whole.outputs)) return;

  loop::Loop kept = whole;
  for (auto i = std::ssize(kept.outputs); i-- > 0;) {
    if (is_needed(kept.outputs[i])) continue;
    kept.outputs.erase(kept.outputs.begin() + i);
    kept.program.results.erase(kept.program.results.begin() + i);
  }
  kept.plain_reference = nullptr;
  kept.prune();
  replace(position, kept.to_node(node(position).line));
}

bool Editor::has_values_at_start(const Storage& storage) const {
  const auto is_this = [&](const Tensor& input) { return input.storage().get() == &storage; };
  return is_state(storage) || std::any_of(ir_.inputs.begin(), ir_.inputs.end(), is_this);
}

const Editor::Uses& Editor::uses(const Storage& storage) const {
  static const Uses none;
  const auto found = uses_.find(&storage);
  return found != uses_.end() ? found->second : none;
}

const Editor::Positions& Editor::readers(const Storage& storage) const { return uses(storage).readers; }
const Editor::Positions& Editor::writers(const Storage& storage) const { return uses(storage).writers; }

std::optional<size_t> Editor::next_use(const Storage& storage, size_t position) const {
  std::optional<size_t> next;
  for (const Positions* users : {&readers(storage), &writers(storage)}) {
    const auto after = users->upper_bound(position);
    if (after != users->end()) next = std::min(*after, next.value_or(*after));
  }
  return next;
}

std::optional<size_t> Editor::previous_use(const Storage& storage, size_t position) const {
  std::optional<size_t> previous;
  for (const Positions* users : {&readers(storage), &writers(storage)}) {
    const auto from = users->lower_bound(position);
    if (from != users->begin()) previous = std::max(*std::prev(from), previous.value_or(0));
  }
  return previous;
}

bool Editor::overlaps_between(const Tensor& t, bool among_outputs, size_t a, size_t b) const {
  const Positions& users = among_outputs ? writers(*t.storage()) : readers(*t.storage());
  for (auto user = users.upper_bound(std::min(a, b)); user != users.end() && *user < std::max(a, b); ++user) {
    const std::vector<Tensor>& operands = among_outputs ? node(*user).outputs : node(*user).inputs;
    if (std::any_of(operands.begin(), operands.end(),
                    [&](const Tensor& other) { return may_overlap(t, other); }))
      return true;
  }
  return false;
}

bool Editor::is_written_between(const Tensor& t, size_t a, size_t b) const {
  return overlaps_between(t, true, a, b);
}

bool Editor::can_move(size_t from, size_t to) const {
  bool is_free = true;
  for_each_addressed(node(from), [&](const Tensor& t, bool is_output) {
    is_free =
        is_free && !is_written_between(t, from, to) && !(is_output && overlaps_between(t, false, from, to));
  });
  return is_free;
}

bool Editor::is_far(size_t a, size_t b) const {
  return heavy_ops_before_[std::max(a, b)] > heavy_ops_before_[std::min(a, b) + 1];
}

}  // namespace snug::detail
