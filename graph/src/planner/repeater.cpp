#include "planner/repeater.h"

#include <snug/views.h>

#include <numeric>
#include <utility>

#include "fusion/heavy_op.h"
#include "planner/nested.h"
#include "planner/offload.h"

namespace snug::detail {
namespace {

using loop::Access;
using loop::Instruction;
using loop::Loop;
using Code = Instruction::Code;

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

/// A kernel has an iota's offset built in, so the distance is added to its values. An index map would then
/// lose its halo and its stencil kernel.
bool can_move_iota(const Node& node, size_t input) {
  const std::optional<Loop> loop = Loop::of(node);
  const auto is_mapped = [&](const Instruction& instruction) {
    return instruction.map.size != 0 &&
           loop->program.code[instruction.args[0]].input == static_cast<int>(input);
  };
  return loop && !loop->inputs[input].indexed && std::ranges::none_of(loop->program.code, is_mapped);
}

}  // namespace

std::optional<Shifts> shifts_between(const Node& from, const Node& to) {
  const Tensors before = joined({from.inputs, from.outputs}), after = joined({to.inputs, to.outputs});
  if (before.size() != after.size()) return {};
  Shifts shifts;
  for (size_t i = 0; i < before.size(); ++i) {
    const Tensor &a = before[i], &b = after[i];
    if (a.storage() != b.storage() || a.dtype() != b.dtype() || a.shape() != b.shape() ||
        a.strides() != b.strides())
      return {};
    shifts.push_back((b.layout().offset - a.layout().offset) * itemsize(a.dtype()));
    if (shifts[i] != 0 && is_iota(*a.storage()) && !can_move_iota(from, i)) return {};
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
  Loop loop = Loop::of(node).value();
  const auto load = [&](const Tensor& t) {
    return loop.program.add({Code::load, i64, {}, loop.add_input(Access::of(broadcast_to(t, loop.shape)))});
  };
  const auto apply = [&](std::string_view op, int a, int b) {
    return loop.program.add({Code::apply, i64, {a, b}, -1, &pointwise::row(op)});
  };
  const Tensor iteration = (*this)(select(counter_, 0, 0), itemsize(i64));
  loop.program.results = std::exchange(loop.program, {}).replay([&](const Instruction& instruction) {
    const int id = loop.program.add(instruction);
    if (!moves(instruction.input)) return id;
    const int step = load(Storage::immediate(shifts[instruction.input] / itemsize(i64), i64, device));
    return apply("add", id, apply("multiply", load(iteration), step));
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
