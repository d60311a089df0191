// Cuts one node into bands, and reads their halos off its windows and index maps.

#include "planner/bands/sweep.h"

#include <snug/views.h>

#include <utility>

#include "fusion/heavy_op.h"
#include "planner/region.h"
#include "windowed_op.h"

namespace snug::detail {
namespace {

using loop::Access;
using loop::Boundary;
using loop::Instruction;
using loop::Loop;
using loop::Reduction;
using Code = Instruction::Code;

/// Both ends are included.
struct Bounds {
  int64_t lowest;
  int64_t highest;
};

/// Where two stencils have been fused, the inner one reads its coordinates through the maps of the outer.
bool is_iota(const Loop& loop, const Instruction& instruction) {
  if (instruction.input < 0) return false;
  const Access& input = loop.inputs[instruction.input];
  return input.storage->kind() == Storage::Kind::iota && (!input.indexed || input.is_mapped());
}

Bounds positions_of(const Loop& loop, const Instruction& index);

/// What an instruction's map gives before its boundary rule, unless the coordinate is data.
std::optional<Bounds> reach_of(const Loop& loop, const Instruction& mapping) {
  const Instruction& coordinate = loop.program.code[mapping.args[0]];
  Bounds bounds{};
  if (is_iota(loop, coordinate)) {
    const Layout layout = loop.inputs[coordinate.input].tensor(loop.shape).layout();
    bounds = {layout.lowest(), layout.highest()};
  } else if (coordinate.code == Code::index) {
    bounds = positions_of(loop, coordinate);
  } else {
    return {};
  }
  const auto [size, shift, divisor, boundary] = mapping.map;
  return Bounds{(bounds.lowest + shift) / divisor, (bounds.highest + shift) / divisor};
}

bool stays_on_axis(const Loop& loop, const Instruction& mapping) {
  const std::optional<Bounds> reach = reach_of(loop, mapping);
  return reach && reach->lowest >= 0 && reach->highest < mapping.map.size;
}

/// The positions that an `index` instruction gives. Where a boundary rule applies, they include that end.
Bounds positions_of(const Loop& loop, const Instruction& index) {
  const auto [size, shift, divisor, boundary] = index.map;
  const std::optional<Bounds> reach = reach_of(loop, index);
  if (!reach || (boundary == Boundary::wrap && !stays_on_axis(loop, index))) return {0, size - 1};
  const auto [lowest, highest] = *reach;
  Bounds bounds = *reach;
  if (boundary == Boundary::reflect)
    bounds = {std::min(lowest, 2 * (size - 1) - highest), std::max(highest, -lowest)};
  return {std::clamp<int64_t>(bounds.lowest, 0, size - 1), std::clamp<int64_t>(bounds.highest, 0, size - 1)};
}

/// Has `index` count from `kept.lowest`. The coordinate moves in place of the map as far as it can, so that
/// the bands of a loop share a kernel.
int narrowed(Loop& loop, Instruction index, const Bounds& kept) {
  int64_t distance = kept.lowest * index.map.divisor;
  if (Instruction coordinate = loop.program.code[index.args[0]]; is_iota(loop, coordinate)) {
    Access iota = loop.inputs[coordinate.input];
    const int64_t moved = std::min(distance, iota.tensor(loop.shape).layout().lowest());
    iota.offset -= moved;
    distance -= moved;
    coordinate.input = loop.add_input(iota);
    index.args[0] = loop.program.add(coordinate);
  } else if (coordinate.code == Code::index) {
    Bounds inner = positions_of(loop, coordinate);
    inner.lowest = std::min(inner.lowest, distance);
    distance -= inner.lowest;
    index.args[0] = narrowed(loop, std::move(coordinate), inner);
  }
  index.map.shift -= distance;
  index.map.size = kept.highest - kept.lowest + 1;
  return loop.program.add(std::move(index));
}

/// Leaves of each input that is read through index maps only what they reach, and drops the padding that they
/// do not.
Node with_tables_narrowed(const Node& node) {
  Loop loop = Loop::of(node).value();
  if (std::ranges::none_of(loop.program.code, [](const Instruction& i) { return i.map.size != 0; }))
    return node;
  std::map<int, std::vector<Bounds>> reached;
  for (const Instruction& gather : loop.program.code) {
    if (gather.code != Code::gather || !loop.inputs[gather.input].is_mapped()) continue;
    std::vector<Bounds>& axes =
        reached.try_emplace(gather.input, gather.args.size(), Bounds{INT64_MAX, 0}).first->second;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      const Bounds bounds = positions_of(loop, loop.program.code[gather.args[axis]]);
      axes[axis] = {std::min(axes[axis].lowest, bounds.lowest), std::max(axes[axis].highest, bounds.highest)};
    }
  }
  bool has_new_coordinates = false;
  const loop::Program old = std::exchange(loop.program, {});
  loop.program.results = old.replay([&](Instruction instruction) {
    if (instruction.code == Code::inside && stays_on_axis(loop, instruction)) return instruction.args[1];
    if (const auto axes = reached.find(instruction.input); axes != reached.end()) {
      Access table = loop.inputs[instruction.input];
      auto& [sizes, strides, is_mapped] = table.indexed.value();
      for (size_t axis = 0; axis < sizes.size(); ++axis) {
        const Bounds& kept = axes->second[axis];
        if (kept.highest - kept.lowest + 1 == sizes[axis]) continue;
        instruction.args[axis] = narrowed(loop, loop.program.code[instruction.args[axis]], kept);
        table.offset += kept.lowest * strides[axis];
        sizes[axis] = kept.highest - kept.lowest + 1;
        has_new_coordinates |= table.storage->kind() == Storage::Kind::iota;
      }
      instruction.input = loop.add_input(table);
    }
    return loop.program.add(std::move(instruction));
  });
  loop.plain_reference = nullptr;
  loop.prune();
  const Node narrow = loop.to_node(node.line);
  return has_new_coordinates ? with_tables_narrowed(narrow) : narrow;
}

Node with_axes_split(const Node& node, const Storage& storage, int64_t period) {
  Loop loop = Loop::of(node).value();
  const size_t axes = loop.shape.size();
  for (const auto* accesses : {&loop.inputs, &loop.outputs}) {
    for (const Access& access : *accesses) {
      for (size_t axis = 0; access.storage.get() == &storage && axis < loop.shape.size(); ++axis) {
        const int64_t stride = access.strides[axis] * itemsize(access.dtype);
        const int64_t inner = stride > 0 && period % stride == 0 ? period / stride : 0;
        const bool has_room = std::ssize(loop.shape) < max_rank / 2;  // A table has further axes.
        if (has_room && inner > 1 && loop.shape[axis] > inner && loop.shape[axis] % inner == 0)
          loop.split_axis(axis, inner);
      }
    }
  }
  if (loop.shape.size() == axes) return node;
  loop.plain_reference = nullptr;
  return loop.to_node(node.line);
}

bool can_run_in_passes(const Loop& loop) {
  return std::ranges::all_of(loop.program.code, [](const Instruction& instruction) {
    const Reduction reduction = instruction.reduction;
    return instruction.code != Code::reduce || reduction == Reduction::sum || reduction == Reduction::max ||
           reduction == Reduction::min ||
           (reduction == Reduction::deviance && is_floating(instruction.dtype));
  });
}

std::vector<Sweep> sweeps_of_loop(const Node& node) {
  const Loop loop = Loop::of(node).value();
  const bool adds_up = !node.op->summed_axes(node).empty();
  std::vector<Sweep> sweeps;
  for (int64_t axis = 0; axis < std::ssize(loop.shape); ++axis) {
    const bool is_reduced = loop.reduced[axis];
    if (loop.shape[axis] == 1 || (is_reduced && !can_run_in_passes(loop))) continue;
    Cut cut{node, {.outputs = {axis}}};
    for (const Tensor& t : node.inputs)
      cut.axis.inputs.push_back(t.shape(axis) == 1 ? ParallelAxis::whole : axis);
    const bool has_own_rows = !is_reduced || loop.varies_in_row(loop.outputs[0]);
    sweeps.push_back({node, loop.shape[axis], has_own_rows ? std::optional(axis) : std::nullopt,
                      is_reduced && !adds_up ? std::optional(axis) : std::nullopt,
                      [cut](int64_t first, int64_t end) {
                        return with_tables_narrowed(part_of(cut, first, end - first));
                      }});
  }
  return sweeps;
}

const Windowed* windowed_core(const std::optional<loop::Fused>& fused) {
  return fused && !fused->prologue ? dynamic_cast<const Windowed*>(fused->core.op.get()) : nullptr;
}

Node band_of_windowed(const Node& node, int64_t axis, int64_t first, int64_t end) {
  loop::Fused fused = loop::Fused::of(node).value();
  Node band = windowed_core(fused)->band(fused.core, axis, first, end);
  if (!fused.epilogue) return band;
  // The epilogue's operands have the axes of the result.
  const auto band_of = [&](const Tensor& t) { return slice(t, axis, first, end); };
  for (size_t i = band.inputs.size(); i < node.inputs.size(); ++i)
    band.inputs.push_back(band_of(node.inputs[i]));
  band.outputs = {band_of(node.outputs[0])};
  fused.core.op = band.op;
  band.op = fused.to_node().op;
  return band;
}

}  // namespace

bool has_halos(const Node& node) {
  const std::optional<Loop> loop = Loop::of(node);
  return loop ? loop->is_stencil() : windowed_core(loop::Fused::of(node)) != nullptr;
}

bool is_pointwise(const Node& node) {
  const std::optional<Loop> loop = Loop::of(node);
  return loop && !loop->reduces() && !loop->is_stencil();
}

std::vector<Sweep> sweeps_of(const Node& node, const Storage* storage, int64_t period) {
  if (node.outputs.size() != 1 || is_ordered(node)) return {};
  if (loop::is_loop(node))
    return sweeps_of_loop(storage != nullptr ? with_axes_split(node, *storage, period) : node);
  std::vector<Sweep> sweeps;
  if (const std::optional<loop::Fused> fused = loop::Fused::of(node); windowed_core(fused) != nullptr) {
    for (const Windowed::Axis& along : windowed_core(fused)->band_axes(fused->core)) {
      sweeps.push_back({node,
                        along.size,
                        along.is_summed ? std::nullopt : std::optional(along.axis),
                        {},
                        [node, along](int64_t first, int64_t end) {
                          return band_of_windowed(node, along.axis, first, end);
                        }});
    }
    return sweeps;
  }
  for (const Cut& cut : cuts_of(node)) {
    if (!has_one_length(cut)) continue;
    sweeps.push_back({cut.node,
                      cut.size,
                      cut.is_summed ? std::nullopt : std::optional(cut.axis.outputs[0]),
                      {},
                      [cut](int64_t first, int64_t end) { return part_of(cut, first, end - first); }});
  }
  return sweeps;
}

std::optional<ByteRange> range_in_period(const Operands& operands, const Storage& storage, int64_t period) {
  ByteRange range;
  bool stays_inside = true;
  for_each_addressed(operands, [&](const Tensor& t, bool /*is_output*/) {
    if (t.storage().get() != &storage) return;
    const int64_t size = itemsize(t.dtype());
    ByteRange own{t.layout().offset * size % period};
    own.end = own.first + size;
    for (int64_t axis = 0; axis < t.ndim(); ++axis) {
      const int64_t stride = t.strides()[axis] * size;
      if (stride % period != 0) (stride < 0 ? own.first : own.end) += stride * (t.shape(axis) - 1);
    }
    stays_inside &= period % size == 0 && own.first >= 0 && own.end <= period;
    range = range.hull(own);
  });
  return stays_inside ? std::optional(range) : std::nullopt;
}

}  // namespace snug::detail
