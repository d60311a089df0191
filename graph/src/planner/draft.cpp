#include "planner/draft.h"

#include "core/labels.h"

namespace snug::detail {
namespace {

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
    trace_ = std::max(trace_, t.storage()->trace());
    if (Tensor& first = known_[t.storage().get()].first_view; !first.defined()) first = t;
  };
  for_each_addressed({traced.inputs, traced.outputs}, note);
  for (const Node& node : traced.nodes) for_each_addressed(node, note);
}

Spec Appearances::of(const std::shared_ptr<Storage>& storage) const {
  const auto& [t, spec] = known_.at(storage.get());
  if (spec) return *spec;
  if (!covers_storage(t)) return {{storage->bytes() / itemsize(t.dtype())}, t.dtype()};
  return {is_state(*storage) ? shape_in_memory(t) : unbroadcast(t).shape(), t.dtype()};
}

std::shared_ptr<Storage> Appearances::derive(const std::shared_ptr<Storage>& original, int64_t bytes,
                                             const std::optional<Spec>& spec, int64_t alignment) {
  // A storage takes the line of the latest call.
  const nn::Scope as_the_original(original->line());
  std::shared_ptr<Storage> storage = Storage::symbolic(original->device(), bytes, trace_, alignment);
  storage->set_name(original->name());
  known_[storage.get()] = {bytes_of(storage), spec ? *spec : of(original)};
  return storage;
}

std::string describe(const Draft& draft, const Usage& usage, size_t value) {
  const auto& [storage, users, writers] = usage.values()[value];
  const std::string name =
      storage->name().empty() ? draft.ir.nodes[users.front()].op->name() : storage->name();
  return fmt::format("the {} of {}", draft.appearances->of(storage), label_of(name, storage->line()));
}

Node fusion_barrier() {
  static const auto op = std::make_shared<const Marker>("a fusion barrier");
  return {{}, op};
}

Ir without_barriers(Ir ir) {
  std::erase_if(ir.nodes, [op = fusion_barrier().op](const Node& node) { return node.op == op; });
  return ir;
}

}  // namespace snug::detail
