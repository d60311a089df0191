#include "ir/escapes.h"

#include <algorithm>
#include <utility>

namespace snug::detail {
namespace {

thread_local EscapeWatch* innermost = nullptr;

template <class AnyIr, class Function>
void for_each_tensor(AnyIr& ir, Function function) {
  std::ranges::for_each(ir.inputs, function);
  std::ranges::for_each(ir.outputs, function);
  for (auto& node : ir.nodes) {
    std::ranges::for_each(node.inputs, function);
    std::ranges::for_each(node.outputs, function);
  }
}

/// How much of each storage's use count comes from `ir`, whose handles are no copies of any other.
std::unordered_map<const Storage*, long> count_handles(const Ir& ir) {
  std::unordered_map<const Storage*, long> counts;
  for_each_tensor(ir, [&](const Tensor& t) { ++counts[t.storage().get()]; });
  return counts;
}

}  // namespace

EscapeWatch::EscapeWatch() : outer_(std::exchange(innermost, this)) {}
EscapeWatch::~EscapeWatch() { innermost = outer_; }

std::shared_ptr<Storage> EscapeWatch::note(std::shared_ptr<Storage> storage) {
  if (innermost != nullptr) innermost->made_.push_back(storage);
  return storage;
}

bool EscapeWatch::finds_escape(Ir& ir) const {
  // All copies of a handle count as one use of its storage.
  for_each_tensor(ir, [](Tensor& t) { t = t.with_layout(t.layout()); });
  auto handles = count_handles(ir);
  return std::ranges::any_of(made_, [&](const std::weak_ptr<Storage>& made) {
    const Storage* const storage = made.lock().get();
    return storage != nullptr && made.use_count() > handles[storage];
  });
}

StorageSet constants_of(const Ir& ir) {
  const auto handles = count_handles(ir);
  StorageSet varying;
  for (const Tensor& t : ir.inputs) varying.insert(t.storage().get());
  for (const Node& node : ir.nodes) {
    for_each_addressed(node, [&](const Tensor& t, bool is_output) {
      // State that only the step holds, such as an upload, is out of the program's reach.
      const Storage* const storage = t.storage().get();
      if (is_state(*storage) && (is_output || t.storage().use_count() > handles.at(storage)))
        varying.insert(storage);
    });
  }

  StorageSet constants;
  const auto varies = [&](const Tensor& t) { return varying.contains(t.storage().get()); };
  for (const Node& node : ir.nodes) {
    StorageSet& kind = std::ranges::any_of(node.inputs, varies) ? varying : constants;
    for (const Tensor& t : node.outputs) kind.insert(t.storage().get());
  }
  std::erase_if(constants, [&](const Storage* storage) { return varying.contains(storage); });
  return constants;
}

}  // namespace snug::detail
