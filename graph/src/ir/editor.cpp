#include "ir/editor.h"

#include <snug/views.h>

#include <algorithm>
#include <utility>

namespace snug::detail {

Editor::Editor(Ir ir) : ir_(std::move(ir)), entries_(ir_.nodes.size()), heavy_ops_before_(size() + 1) {
  uses_.reserve(2 * size());
  for (const Tensor& t : ir_.inputs) inputs_.insert(t.storage().get());
  for (const Tensor& t : ir_.outputs) outputs_.insert(t.storage().get());
  for (size_t position = 0; position < size(); ++position) replace(position, std::move(ir_.nodes[position]));
  ir_.nodes.clear();
}

Ir Editor::finish() && {
  for (Entry& entry : entries_) {
    if (entry.node.op) ir_.nodes.push_back(std::move(entry.node));
  }
  return std::move(ir_);
}

Ir Editor::current() const {
  Ir ir = ir_;
  for (const Entry& entry : entries_) {
    if (entry.node.op) ir.nodes.push_back(entry.node);
  }
  return ir;
}

const loop::Loop* Editor::loop(size_t position) const {
  const Entry& entry = entries_[position];
  if (entry.loop == nullptr && entry.node.op && !entry.is_heavy) {
    entry.loop = std::make_unique<loop::Loop>(loop::Loop::of(entry.node).value());
    with_loops_.push_back(position);
  }
  return entry.loop.get();
}

const loop::Loop* Editor::elementwise(size_t position) const {
  const loop::Loop* found = loop(position);
  return found != nullptr && !found->reduces() ? found : nullptr;
}

void Editor::sweep(const std::function<void(size_t)>& visit) {
  for (size_t position = 0; position < size(); ++position)
    heavy_ops_before_[position + 1] = heavy_ops_before_[position] + (entries_[position].is_heavy ? 1 : 0);
  for (size_t position = 0; position < size(); ++position) {
    if (has_node(position)) visit(position);
    for (; !with_loops_.empty(); with_loops_.pop_back()) entries_[with_loops_.back()].loop.reset();
  }
}

void Editor::note_uses(size_t position, bool is_added) {
  const auto note = [&](Positions& positions) {
    if (is_added) positions.insert(positions.end(), position);
    if (!is_added) positions.erase(position);
  };
  const int sign = is_added ? 1 : -1;
  for_each_addressed(node(position), [&](const Tensor& t, bool is_output) {
    Uses& of_storage = uses_.try_emplace(t.storage().get(), &memory_).first->second;
    Users& users = is_output ? of_storage.writers : of_storage.readers;
    note(users.positions);
    if (users.by_view) note((*users.by_view)[t]);
    if (entries_[position].is_heavy && !is_output) of_storage.heavy_reads += sign;
  });
  if (live_) live_->add({position, position}, sign * workspace(position));
}

std::optional<Lifetime> Editor::lifetime(const Storage& storage) const {
  const Uses& of_storage = uses(storage);
  std::optional<Lifetime> life;
  for (const Positions* users : {&of_storage.readers.positions, &of_storage.writers.positions}) {
    if (users->empty()) continue;
    const auto [first, last] = life.value_or(Lifetime{size(), 0});
    life = {std::min(first, *users->begin()), std::max(last, *users->rbegin())};
  }
  return life;
}

void Editor::count_life(const Storage& storage) {
  if (!is_temporary(storage)) return;
  const std::optional<Lifetime> life = lifetime(storage);
  const std::optional<Lifetime> before = std::exchange(uses_.at(&storage).life, life);
  if (before == life) return;
  if (before) live_->add(*before, -arena_bytes(storage));
  if (life) live_->add(*life, arena_bytes(storage));
}

Editor::Entry Editor::exchange(size_t position, Entry entry) {
  note_uses(position, /*is_added=*/false);
  std::swap(entries_[position], entry);
  note_uses(position, /*is_added=*/true);
  if (!live_) return entry;
  for (const Node* changed : {&entry.node, &entries_[position].node})
    for_each_addressed(*changed, [&](const Tensor& t, bool /*is_output*/) { count_life(*t.storage()); });
  return entry;
}

void Editor::replace(size_t position, Node node) {
  const bool is_heavy = node.op && !loop::is_loop(node);
  Entry before = exchange(position, {std::move(node), is_heavy});
  if (undo_) undo_->emplace_back(position, std::move(before));
}

bool Editor::try_edit(const std::function<void()>& edit) {
  const double most = std::max(ir_.arena_limit, live_bytes().peak());
  undo_.emplace();
  edit();
  const bool stays = live_->peak() <= most;
  for (; !stays && !undo_->empty(); undo_->pop_back())
    exchange(undo_->back().first, std::move(undo_->back().second));
  undo_.reset();
  return stays;
}

const LiveBytes& Editor::live_bytes() {
  if (live_) return *live_;
  live_.emplace(size());
  for (size_t position = 0; position < size(); ++position) {
    live_->add({position, position}, workspace(position));
    for_each_addressed(node(position),
                       [&](const Tensor& t, bool /*is_output*/) { count_life(*t.storage()); });
  }
  return *live_;
}

int64_t Editor::workspace(size_t position) const {
  if (!has_node(position)) return 0;
  return round_up(node(position).op->workspace(node(position), ir_.workspace_limits), allocation_alignment);
}

int64_t Editor::bytes_held(size_t from, size_t to, size_t busy) const {
  std::set<const Storage*> held;
  int64_t bytes = 0;
  for (const Tensor& t : node(from).inputs) {
    const Storage& storage = *t.storage();
    if (is_needed_after(storage, to - 1)) continue;
    const size_t last = previous_use(storage, to).value_or(to);
    if ((last < busy || is_far(last, to)) && held.insert(&storage).second)
      bytes = checked_add(bytes, storage.bytes());
  }
  return bytes;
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

const Editor::Uses& Editor::uses(const Storage& storage) const {
  static const Uses none(std::pmr::null_memory_resource());
  const auto found = uses_.find(&storage);
  return found != uses_.end() ? found->second : none;
}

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
  // Looking at this many nodes is quicker than keeping an index.
  constexpr int short_scan = 16;
  const Users& users = among_outputs ? uses(*t.storage()).writers : uses(*t.storage()).readers;
  const auto operands = [&](size_t user) -> auto& {
    return among_outputs ? node(user).outputs : node(user).inputs;
  };
  const auto is_between = [&](const Positions& all, auto user) {
    return user != all.end() && *user < std::max(a, b);
  };
  auto user = users.positions.upper_bound(std::min(a, b));
  for (int seen = 0; seen < short_scan; ++seen, ++user) {
    if (!is_between(users.positions, user)) return false;
    if (std::ranges::any_of(operands(*user), [&](const Tensor& other) { return may_overlap(t, other); }))
      return true;
  }
  if (!users.by_view) {
    users.by_view = std::make_unique<ViewIndex<Positions>>();
    for (const size_t position : users.positions) {
      for (const Tensor& other : operands(position)) {
        if (other.storage() == t.storage()) (*users.by_view)[other].insert(position);
      }
    }
  }
  return users.by_view->overlaps(
      t, [&](const Positions& all) { return is_between(all, all.upper_bound(std::min(a, b))); });
}

bool Editor::is_written_between(const Tensor& t, size_t a, size_t b) const {
  return overlaps_between(t, true, a, b);
}

bool Editor::can_move(size_t from, size_t to) const {
  return !conflicts(
      node(from), [&](const Tensor& t, bool as_output) { return overlaps_between(t, as_output, from, to); });
}

bool Editor::is_far(size_t a, size_t b) const {
  return heavy_ops_before_[std::max(a, b)] > heavy_ops_before_[std::min(a, b) + 1];
}

}  // namespace snug::detail
