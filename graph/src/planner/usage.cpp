#include "planner/usage.h"

#include <algorithm>

#include "loop/loop.h"

namespace snug::detail {
namespace {

void add_once(std::vector<size_t>& list, size_t item) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

void append_once(std::vector<size_t>& sorted, size_t item) {
  if (sorted.empty() || sorted.back() != item) sorted.push_back(item);
}

}  // namespace

Usage::Usage(const Ir& ir, const WorkspaceLimits& limits) {
  StorageSet boundary;
  for_each_addressed({ir.inputs, ir.outputs},
                     [&](const Tensor& t, bool /*is_output*/) { boundary.insert(t.storage().get()); });
  for (size_t position = 0; position < ir.nodes.size(); ++position) {
    const Node& node = ir.nodes[position];
    Step& step = steps_.emplace_back();
    step.workspace = round_up(node.op->workspace(node, limits), allocation_alignment);
    step.is_loop = loop::is_loop(node);
    if (is_ordered(node)) ordered_.push_back(position);
    for_each_addressed(node, [&](const Tensor& t, bool is_output) {
      const Storage& storage = *t.storage();
      const auto [entry, is_new] = numbers_.try_emplace(&storage, values_.size());
      if (is_new) {
        values_.push_back({t.storage()});
        const bool is_temporary = storage.trace() != 0 && !boundary.contains(&storage);
        bytes_.push_back(is_temporary ? round_up(storage.bytes(), allocation_alignment) : 0);
      }
      Value& value = values_[entry->second];
      append_once(value.users, position);
      if (is_output) append_once(value.writers, position);
      add_once(is_output ? step.writes : step.reads, entry->second);
    });
  }
}

std::vector<std::vector<size_t>> Usage::dependencies() const {
  std::vector<std::vector<size_t>> before(steps_.size());
  for (const Value& value : values_) {
    auto next_writer = value.writers.begin();
    auto since_write = value.users.begin();
    for (auto user = value.users.begin(); user != value.users.end(); ++user) {
      if (next_writer != value.writers.end() && *next_writer == *user) {
        before[*user].insert(before[*user].end(), since_write, user);
        since_write = user;
        ++next_writer;
      } else if (next_writer != value.writers.begin()) {
        before[*user].push_back(*since_write);
      }
    }
  }
  for (size_t i = 1; i < ordered_.size(); ++i) before[ordered_[i]].push_back(ordered_[i - 1]);
  return before;
}

std::vector<int64_t> live_bytes(std::span<const Usage::Step> steps, const std::vector<int64_t>& bytes) {
  constexpr size_t never = SIZE_MAX;
  std::vector<size_t> last(bytes.size(), never);
  for (size_t position = 0; position < steps.size(); ++position) {
    for (const size_t value : steps[position].reads) last[value] = position;
    for (const size_t value : steps[position].writes) last[value] = position;
  }

  std::vector<int64_t> live;
  live.reserve(steps.size());
  std::vector<bool> is_live(bytes.size(), false);
  int64_t total = 0;
  const auto set_live = [&](size_t value, bool now) {
    if (is_live[value] != now) total = checked_add(total, now ? bytes[value] : -bytes[value]);
    is_live[value] = now;
  };
  for (size_t position = 0; position < steps.size(); ++position) {
    const Usage::Step& step = steps[position];
    for (const size_t value : step.reads) set_live(value, true);
    for (const size_t value : step.writes) {
      const auto makes_room = [&](size_t read) {
        return is_live[read] && last[read] == position && bytes[read] == bytes[value];
      };
      if (const auto read = std::ranges::find_if(step.reads, makes_room);
          step.is_loop && !is_live[value] && read != step.reads.end()) {
        set_live(*read, false);
      }
      set_live(value, true);
    }
    live.push_back(checked_add(total, step.workspace));
    for (const auto* values : {&step.reads, &step.writes}) {
      for (const size_t value : *values) set_live(value, is_live[value] && last[value] != position);
    }
  }
  return live;
}

int64_t most_live_bytes(std::span<const Usage::Step> steps, const std::vector<int64_t>& bytes) {
  return steps.empty() ? 0 : std::ranges::max(live_bytes(steps, bytes));
}

}  // namespace snug::detail
