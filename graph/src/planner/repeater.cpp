#include "planner/repeater.h"

#include <snug/views.h>

#include <numeric>
#include <utility>

#include "fusion/heavy_op.h"
#include "ir/instructions.h"
#include "planner/nested.h"
#include "planner/offload.h"

namespace snug::detail {
namespace {

using loop::Instruction;
using loop::Loop;

// Of an iota, to compare one by one.
constexpr int64_t most_coordinates = 1 << 16;

bool is_iota(const Storage& storage) { return storage.kind() == Storage::Kind::iota; }

bool does_the_same(const Node& a, const Node& b) {
  if (a.op == b.op) return true;
  if (const std::optional<Loop> loop = Loop::of(a)) {
    const std::optional<Loop> other = Loop::of(b);
    return other && loop->program.code == other->program.code &&
           loop->program.results == other->program.results && loop->reduced == other->reduced;
  }
  const std::optional<loop::Fused> fused = loop::Fused::of(a), other = loop::Fused::of(b);
  const auto program = [](const std::optional<loop::Fused::Attached>& attached) {
    return attached ? attached->loop.program.code : std::vector<Instruction>();
  };
  return fused && other && !fused->core.op->cache_key().empty() &&
         fused->core.op->cache_key() == other->core.op->cache_key() &&
         program(fused->prologue) == program(other->prologue) &&
         program(fused->epilogue) == program(other->epilogue);
}

/// The index maps whose coordinate is that input.
std::vector<loop::IndexMap> maps_of(const Loop& loop, size_t input) {
  std::vector<loop::IndexMap> maps;
  for (const Instruction& instruction : loop.program.code) {
    if (instruction.map.size != 0 && loop.program.code[instruction.args[0]].input == static_cast<int>(input))
      maps.push_back(instruction.map);
  }
  return maps;
}

/// Whether only index maps read the iota, and their divisions hide a move by `distance`.
bool hides_move(const Loop& loop, size_t input, int64_t distance) {
  const Layout layout = unbroadcast(loop.inputs[input].tensor(loop.shape)).layout();
  const auto is_coordinate = [&](int id) { return loop.program.code[id].input == static_cast<int>(input); };
  const auto takes_its_value = [&](const Instruction& instruction) {
    return std::any_of(instruction.args.begin() + (instruction.map.size != 0 ? 1 : 0), instruction.args.end(),
                       is_coordinate);
  };
  if (element_count(layout.shape) > most_coordinates ||
      std::ranges::any_of(loop.program.code, takes_its_value) ||
      std::ranges::any_of(loop.program.results, is_coordinate))
    return false;
  std::vector<int64_t> coordinates = {layout.offset};
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    const size_t count = coordinates.size();
    for (size_t i = 0; i < count * (layout.shape[axis] - 1); ++i)
      coordinates.push_back(coordinates[i] + layout.strides[axis]);
  }
  return std::ranges::all_of(maps_of(loop, input), [&](const loop::IndexMap& map) {
    return std::ranges::all_of(coordinates, [&](int64_t c) {
      return (c + map.shift) / map.divisor == (c + distance + map.shift) / map.divisor;
    });
  });
}

}  // namespace

std::optional<Shifts> shifts_between(const Node& from, const Node& to, bool may_drift) {
  const Tensors before = joined({from.inputs, from.outputs}), after = joined({to.inputs, to.outputs});
  if (before.size() != after.size()) return {};
  Shifts shifts;
  for (size_t i = 0; i < before.size(); ++i) {
    const Tensor &a = before[i], &b = after[i];
    if (a.storage() != b.storage() || a.dtype() != b.dtype() || a.shape() != b.shape() ||
        a.strides() != b.strides())
      return {};
    shifts.push_back((b.layout().offset - a.layout().offset) * itemsize(a.dtype()));
    if (shifts[i] == 0 || !is_iota(*a.storage())) continue;
    const std::optional<Loop> loop = Loop::of(from);
    if (!loop || loop->inputs[i].indexed) return {};
    if (maps_of(*loop, i).empty()) continue;
    // An index map whose coordinate was computed would lose its stencil kernel.
    if (!may_drift || !hides_move(*loop, i, shifts[i] / itemsize(i64))) return {};
    shifts[i] = 0;
  }
  return does_the_same(from, to) ? std::optional(std::move(shifts)) : std::nullopt;
}

Tensor Repeater::operator()(const Tensor& t, int64_t shift) {
  const std::shared_ptr<Storage>& storage = t.storage();
  if (!storage->is_addressed()) return t;
  const auto [entry, is_new] = numbers_.try_emplace({storage.get(), shift}, windows_.size());
  if (is_new) {
    const int64_t alignment = std::gcd(std::gcd(storage->alignment(), input_alignment), shift);
    windows_.push_back({storage, shift, appearances_.derive(storage, storage->bytes(), t.spec(), alignment)});
  }
  return with_storage(t, windows_[entry->second].inside);
}

Node Repeater::with_moving_iotas(const Node& node, const Shifts& shifts, std::vector<Node>& before) {
  const auto moves = [&](int input) {
    return input >= 0 && shifts[input] != 0 && is_iota(*node.inputs[input].storage());
  };
  bool any_moves = false;
  for (int input = 0; input < std::ssize(node.inputs); ++input) any_moves |= moves(input);
  if (!any_moves) return node;

  const Device device = node.outputs[0].device();
  if (!counter_.defined()) {
    const Spec spec{{count_}, i64};
    counter_ = {appearances_.derive(node.outputs[0].storage(), count_ * itemsize(i64), spec), i64,
                Layout::contiguous(spec.shape)};
    counter_.storage()->set_name("iteration");
    before.push_back(transfer_node(counter_, Storage::iota(spec.shape, device), /*adds=*/false, node.line));
  }
  // A kernel has an iota's offset built in, so the distance is added to its values.
  Loop loop = Loop::of(node).value();
  const auto load = [&](const Tensor& t) { return loop.program.add(load_of(loop, t)); };
  const Tensor iteration = (*this)(select(counter_, 0, 0), itemsize(i64));
  loop.program.results = std::exchange(loop.program, {}).replay([&](const Instruction& instruction) {
    const int id = loop.program.add(instruction);
    if (!moves(instruction.input)) return id;
    const int step = load(Storage::immediate(shifts[instruction.input] / itemsize(i64), i64, device));
    return add_binary(loop, "add", id, add_binary(loop, "multiply", load(iteration), step));
  });
  loop.plain_reference = nullptr;
  return loop.to_node(node.line);
}

Node Repeater::finish(std::string name, std::vector<Node> body, const std::function<Ir(Ir)>& optimize) && {
  StorageMap<ByteRange> ranges;
  for (const Node& node : body) {
    for_each_addressed(node, [&](const Tensor& t, bool /*is_output*/) {
      ByteRange& range = ranges[t.storage().get()];
      range = range.hull(ByteRange::of(t));
    });
  }
  std::stable_partition(windows_.begin(), windows_.end(), [](const Window& w) { return w.shift != 0; });
  Tensors stacks, captures;
  Ir ir{.nodes = std::move(body)};
  Substitution to_formals;
  for (const auto& [outside, shift, inside] : windows_) {
    const int64_t alignment = inside->alignment(), first = ranges[inside.get()].first / alignment * alignment;
    const Layout window{{ranges[inside.get()].end - first}, {1}, first};
    ir.inputs.push_back(bytes_of(appearances_.derive(inside, window.shape[0], {}, alignment)));
    to_formals.bind({inside, u8, window}, ir.inputs.back());
    (shift != 0 ? stacks : captures)
        .emplace_back(outside, u8, shift != 0 ? stacked_layout(window, count_, shift) : window);
  }
  for (Node& node : ir.nodes) transform_operands(node, std::cref(to_formals));
  const SourceLine line = ir.nodes.front().line;
  return unrolled_node(std::move(name), count_, optimize(std::move(ir)), stacks, captures, line);
}

}  // namespace snug::detail
