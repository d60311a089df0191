#include "loop/fuse.h"

#include <snug/views.h>

#include <algorithm>

#include "codegen/reduction_cost.h"
#include "loop/axis_map.h"

namespace snug::loop {
namespace {

// Past these, registers and compile time grow faster than the traffic that is saved.
constexpr size_t most_instructions = 192;
constexpr size_t most_operands = 64;
constexpr ptrdiff_t most_tensors = 24;

// Below this an operand is read from the cache in any order.
constexpr int64_t streamed_bytes = 256_KiB;

Loop coalesced(Loop loop) {
  loop.coalesce(loop.busiest());
  return loop;
}

/// Two loops of one shape as one. Where `second` loads what `first` stores, it gets the value instead.
Loop splice(const Loop& first, const Loop& second) {
  Loop joined = first;
  for (const std::string& name : second.names) {
    if (std::count(joined.names.begin(), joined.names.end(), name) == 0) joined.names.push_back(name);
  }
  if (second.reduces()) joined.reduced = second.reduced;

  const auto stored_by_first = [&](const Access& access) {
    return static_cast<size_t>(std::find(first.outputs.begin(), first.outputs.end(), access) -
                               first.outputs.begin());
  };
  std::vector<int> new_id;
  for (Instruction instruction : second.program.code) {
    for (int& arg : instruction.args) arg = new_id[arg];
    if (instruction.input >= 0) {
      const Access& access = second.inputs[instruction.input];
      if (const size_t output = stored_by_first(access); output < first.outputs.size()) {
        new_id.push_back(first.program.results[output]);
        continue;
      }
      instruction.input = joined.add_input(access);
    }
    new_id.push_back(joined.program.add(std::move(instruction)));
  }
  for (size_t i = 0; i < second.outputs.size(); ++i) {
    const int result = new_id[second.program.results[i]];
    if (const size_t output = stored_by_first(second.outputs[i]); output < first.outputs.size()) {
      joined.program.results[output] = result;
    } else {
      joined.outputs.push_back(second.outputs[i]);
      joined.program.results.push_back(result);
    }
  }
  return joined;
}

bool is_small_enough(const Loop& loop) {
  const auto tensors = std::count_if(loop.inputs.begin(), loop.inputs.end(),
                                     [](const Access& a) { return a.storage->is_addressed(); });
  return loop.program.code.size() <= most_instructions &&
         loop.inputs.size() + loop.outputs.size() <= most_operands &&
         tensors + std::ssize(loop.outputs) <= most_tensors && std::ssize(loop.shape) < max_rank;
}

/// Whether a kernel can walk all the large operands in order. An elementwise kernel transposes inputs in
/// tiles, but nothing else does.
bool streams_well(const Loop& loop) {
  const int64_t large = std::max(streamed_bytes, loop.busiest().traffic(loop.shape) / 8);
  std::optional<size_t> common;
  const auto agrees = [&](const Access& access) {
    if (access.indexed || access.traffic(loop.shape) < large) return true;
    if (!common) common = access.fastest_axis();
    return common == access.fastest_axis();
  };
  return std::all_of(loop.outputs.begin(), loop.outputs.end(), agrees) &&
         (!loop.reduces() || std::all_of(loop.inputs.begin(), loop.inputs.end(), agrees));
}

std::optional<Loop> if_runnable(Loop loop) {
  loop.prune();
  loop = coalesced(std::move(loop));
  if (is_small_enough(loop) && is_safe(loop) && streams_well(loop)) return loop;
  return {};
}

/// Whether the input counts for more than the outputs that have one value a row.
bool is_needed_at_points(const Loop& loop, const Access& input) {
  const Program& program = loop.program;
  std::vector<int> roots;
  for (size_t i = 0; i < loop.outputs.size(); ++i) {
    if (loop.varies_in_row(loop.outputs[i])) roots.push_back(program.results[i]);
  }
  const std::vector<bool> needed = program.needed_for(roots);
  for (size_t id = 0; id < needed.size(); ++id) {
    if (needed[id] && program.code[id].input >= 0 && loop.inputs[program.code[id].input] == input)
      return true;
  }
  return false;
}

std::optional<Loop> if_faster(std::optional<Loop> fused, const Loop& first, const Loop& second) {
  if (fused && !codegen::beats_its_parts(*fused, first, second)) fused.reset();
  return fused;
}

Access& operand(Loop& loop, size_t index) {
  return index < loop.inputs.size() ? loop.inputs[index] : loop.outputs[index - loop.inputs.size()];
}

/// Merges two coalesced loops by lining up one operand of each.
std::optional<Loop> merge_along(const Loop& first, const Access& own, Loop second, size_t seen) {
  std::optional<AxisMap> map = AxisMap::find(second, operand(second, seen), first.shape, own);
  if (!map) return {};

  const std::vector<size_t> only_first = map->unmapped_source_axes();
  const std::vector<size_t> only_second = map->unmapped_target_axes();
  const auto are_its_reduced_axes = [](const std::vector<size_t>& axes, const Loop& loop) {
    return std::ssize(axes) == std::count(loop.reduced.begin(), loop.reduced.end(), true) &&
           std::all_of(axes.begin(), axes.end(), [&](size_t axis) { return loop.reduced[axis]; });
  };
  if (!only_first.empty() && !only_second.empty()) {
    if (!map->pair_unmapped_axes(second)) return {};
  } else if (!only_first.empty()) {  // `second` works once for each row of `first`.
    if (second.reduces() || !are_its_reduced_axes(only_first, first)) return {};
    map->append_unmapped_axes(second);
  } else if (!only_second.empty()) {  // And the other way round.
    if (first.reduces() || !are_its_reduced_axes(only_second, second)) return {};
  }
  if (!map->is_one_to_one(second.shape)) return {};

  const Loop mapped = map->apply(first, second.shape);
  if (mapped.reduces() && second.reduces() && mapped.reduced != second.reduced) return {};
  return if_faster(if_runnable(splice(mapped, second)), first, second);
}

}  // namespace

bool is_safe(const Loop& loop) {
  for (const Access& written : loop.outputs) {
    const auto clashes = [&](const Access& other) {
      if (&other == &written || other.storage != written.storage) return false;
      // One thread writes a row's value, while other blocks may still need it for the row's points.
      if (other == written) return !loop.varies_in_row(written) && is_needed_at_points(loop, written);
      return may_overlap(other.tensor(loop.shape), written.tensor(loop.shape));
    };
    if (std::any_of(loop.inputs.begin(), loop.inputs.end(), clashes) ||
        std::any_of(loop.outputs.begin(), loop.outputs.end(), clashes)) {
      return false;
    }
  }
  return true;
}

std::optional<Loop> inline_input(const Loop& consumer, size_t input, const Loop& producer) {
  if (producer.reduces() || producer.outputs.size() != 1) return {};
  const Loop source = coalesced(producer);
  Loop target = coalesced(consumer);
  const std::optional<AxisMap> map =
      AxisMap::find(target, target.inputs[input], source.shape, source.outputs[0]);
  if (!map) return {};

  Loop joined = splice(map->apply(source, target.shape), target);
  if (joined.outputs.size() == target.outputs.size()) return {};  // The consumer overwrites the value.
  joined.outputs.erase(joined.outputs.begin());
  joined.program.results.erase(joined.program.results.begin());
  return if_faster(if_runnable(std::move(joined)), source, target);
}

std::optional<Loop> merge(const Loop& first, const Loop& second) {
  Loop source = coalesced(first);
  Loop target = coalesced(second);

  // The largest shared operand pins down the most axes, so it is tried first.
  struct Shared {
    int64_t traffic;
    size_t own, seen;
  };
  std::vector<Shared> shared;
  for (size_t own = 0; own < source.inputs.size() + source.outputs.size(); ++own) {
    const Access& access = operand(source, own);
    for (size_t seen = 0; seen < target.inputs.size() + target.outputs.size(); ++seen) {
      if (access.storage == operand(target, seen).storage && access.storage->is_addressed()) {
        shared.push_back({access.traffic(source.shape), own, seen});
      }
    }
  }
  std::stable_sort(shared.begin(), shared.end(),
                   [](const Shared& a, const Shared& b) { return a.traffic > b.traffic; });
  constexpr size_t most_tries = 4;
  shared.resize(std::min(shared.size(), most_tries));
  for (const Shared& pair : shared) {
    if (auto merged = merge_along(source, operand(source, pair.own), target, pair.seen)) return merged;
  }
  return {};
}

std::optional<Loop> over_axes_of(const Loop& loop, const Access& own, const Tensor& view) {
  if (own.storage != view.storage()) return {};
  // As one more input, `own` follows the loop's axes while they are coalesced.
  Loop source = loop;
  source.inputs.push_back(own);
  source.coalesce(own);
  const Access lined_up = source.inputs.back();
  source.inputs.pop_back();

  Loop target{
      .shape = view.shape(), .reduced = std::vector<bool>(view.shape().size()), .inputs = {Access::of(view)}};
  const std::optional<AxisMap> map = AxisMap::find(target, target.inputs[0], source.shape, lined_up);
  const bool same_points = target.shape == view.shape() && view.size() == element_count(source.shape);
  if (!map || !same_points || !map->unmapped_source_axes().empty() || !map->is_one_to_one(target.shape))
    return {};
  return map->apply(source, target.shape);
}

}  // namespace snug::loop
