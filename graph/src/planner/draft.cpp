#include "planner/draft.h"

#include "core/labels.h"

namespace snug::detail {
namespace {

class Fence final : public Op {
 public:
  std::string name() const override { return "fence"; }
  void reference(const Operands& /*host*/) const override {}
  std::unique_ptr<Launch> prepare(const Operands& /*operands*/, const Target& /*target*/) const override {
    throw Error("a fence is left in a plan");
  }
  bool has_side_effects() const override { return true; }
};

/// A step first sees a weight as some op wants it, perhaps transposed or broadcast.
Shape shape_in_memory(const Tensor& t) {
  const Tensor distinct = unbroadcast(t);
  Shape shape;
  for (const int64_t axis : distinct.layout().axes_by_stride()) {
    if (distinct.shape(axis) != 1) shape.push_back(distinct.shape(axis));
  }
  return shape;
}

}  // namespace

void Appearances::add(const Ir& traced) {
  const auto note = [&](const Tensor& t, bool /*is_output*/) {
    const Storage& storage = *t.storage();
    if (known_.contains(t.storage())) return;
    trace_ = std::max(trace_, storage.trace());
    const Shape flat = {storage.bytes() / itemsize(t.dtype())};
    known_[t.storage()] = {!covers_storage(t)  ? flat
                           : is_state(storage) ? shape_in_memory(t)
                                               : unbroadcast(t).shape(),
                           t.dtype()};
  };
  for_each_addressed({traced.inputs, traced.outputs}, note);
  for (const Node& node : traced.nodes) for_each_addressed(node, note);
}

std::shared_ptr<Storage> Appearances::derive(const std::shared_ptr<Storage>& original, int64_t bytes,
                                             const std::optional<Spec>& spec) {
  // A storage takes the line of the latest call.
  const nn::Scope as_the_original(original->line());
  std::shared_ptr<Storage> storage = Storage::symbolic(original->device(), bytes, trace_);
  storage->set_name(original->name());
  known_[storage] = spec.value_or(of(original));
  return storage;
}

std::string describe(const Draft& draft, const Usage& usage, size_t value) {
  const auto& [storage, users, writers] = usage.values()[value];
  const std::string name =
      storage->name().empty() ? draft.ir.nodes[users.front()].op->name() : storage->name();
  return fmt::format("the {} of {}", draft.appearances->of(storage), label_of(name, storage->line()));
}

Node fence() {
  static const auto op = std::make_shared<const Fence>();
  return {{}, op};
}

Ir without_fences(Ir ir) {
  std::erase_if(ir.nodes, [op = fence().op](const Node& node) { return node.op == op; });
  return ir;
}

}  // namespace snug::detail
