#include <functional>

#include "fusion/fuse.h"
#include "ir/editor.h"
#include "passes/passes.h"

namespace snug::detail {
namespace {

using loop::Access;
using loop::Loop;
using Candidates = std::set<size_t, std::greater<>>;

// Reading an operand once for two loops pays if it is over this part of the busiest one's traffic.
constexpr int64_t shared_divisor = 4;
// Of the loops that read it, this many of the nearest are tried, which keeps a fan's planning linear.
constexpr int readers_to_try = 3;
// A loop may move up past heavy work if what it makes, less what it frees, is within this part of its busiest
// operand, as a row's statistics are.
constexpr int64_t growth_divisor = 16;

/// The earlier loops with which a loop shares enough traffic to gain from one kernel, nearest first.
Candidates partners_of(const Editor& editor, size_t position) {
  const Loop& loop = *editor.loop(position);
  const int64_t large = loop.busiest().traffic(loop.shape) / shared_divisor;
  Candidates partners;
  const auto add_nearest = [&](const Editor::Positions& users, int count) {
    for (auto user = users.lower_bound(position); user != users.begin() && count-- > 0;) {
      if (editor.loop(*--user) != nullptr) partners.insert(*user);
    }
  };
  for (const Access& input : loop.inputs) {
    add_nearest(editor.writers(*input.storage), 1);
    if (input.traffic(loop.shape) > large) add_nearest(editor.readers(*input.storage), readers_to_try);
  }
  for (const Access& output : loop.outputs) add_nearest(editor.writers(*output.storage), 1);
  return partners;
}

/// Whether running the loop at `position` as early as `partner` holds little more memory in between.
bool is_cheap_to_hoist(const Editor& editor, size_t position, size_t partner) {
  if (!editor.is_far(position, partner)) return true;
  const Loop& loop = *editor.loop(position);
  int64_t growth = 0;
  for (const Access& output : loop.outputs)
    growth += editor.is_temporary(*output.storage) ? output.traffic(loop.shape) : 0;
  for (const Access& input : loop.inputs)
    growth -= editor.is_needed_after(*input.storage, position) ? 0 : input.traffic(loop.shape);
  return growth <= loop.busiest().traffic(loop.shape) / growth_divisor;
}

/// Returns the position of the merged loop, if there is one.
std::optional<size_t> merge_with_a_partner(Editor& editor, size_t position) {
  for (const size_t partner : partners_of(editor, position)) {
    const bool hoists = is_cheap_to_hoist(editor, position, partner) && editor.can_move(position, partner);
    if (!hoists && (editor.is_far(position, partner) || !editor.can_move(partner, position))) continue;
    const std::optional<Loop> merged = loop::merge(*editor.loop(partner), *editor.loop(position));
    if (!merged) continue;

    const size_t kept = hoists ? partner : position;
    const auto edit = [&] {
      editor.replace(kept, merged->to_node(editor.node(partner).line));
      editor.erase(hoists ? position : partner);
      editor.drop_unneeded_outputs(kept);
    };
    if (editor.try_edit(edit)) return kept;
  }
  return {};
}

}  // namespace

void merge_loops(Editor& editor) {
  editor.sweep([&](size_t position) {
    if (editor.loop(position) == nullptr) return;
    for (std::optional<size_t> merged = position; merged;) merged = merge_with_a_partner(editor, *merged);
  });
}

}  // namespace snug::detail
