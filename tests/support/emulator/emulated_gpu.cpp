// Runs ops on emulated kernels, in memory that shows stray reads and writes.

#include <algorithm>

#include "core/storage.h"
#include "support/emulator.h"

namespace snug::test {
namespace {

constexpr int64_t guard_bytes = 1024;
/// NaN as any float, and -1 as any signed integer.
constexpr std::byte poison{0xff};
/// Larger tensors are for tests that touch a few pages of them.
constexpr int64_t largest_poisoned = 256_MiB;

/// The deleter of a storage that lies between two guards in `whole`, and so the mark of one.
struct Guarded {
  std::shared_ptr<Storage> whole;
  std::shared_ptr<Storage> inner;

  void operator()(Storage* /*inner*/) { *this = {}; }
};

void check_guards(const std::shared_ptr<Storage>& storage, const Op& op, std::string_view what) {
  if (std::get_deleter<Guarded>(storage) == nullptr) return;
  const auto check = [&](const std::byte* guard, std::string_view side) {
    if (std::count(guard, guard + guard_bytes, poison) == guard_bytes) return;
    throw std::logic_error(fmt::format("emulator: {} wrote {} of {}", op.name(), side, what));
  };
  check(storage->data() - guard_bytes, "before the start");
  check(storage->data() + storage->bytes(), "past the end");
}

}  // namespace

EmulatedGpu::EmulatedGpu(Target target, WorkspaceLimits limits)
    : target_(std::move(target)), limits_(limits) {}

std::shared_ptr<Storage> EmulatedGpu::allocate(Device device, int64_t bytes) {
  if (!device.is_cpu()) return eager().allocate(device, bytes);
  const std::shared_ptr<Storage> whole = Storage::allocate(device, checked_add(bytes, 2 * guard_bytes));
  std::byte* const data = whole->data() + guard_bytes;
  std::fill_n(whole->data(), guard_bytes + (bytes <= largest_poisoned ? bytes : 0), poison);
  std::fill_n(data + bytes, guard_bytes, poison);
  const std::shared_ptr<Storage> inner = Storage::borrow(device, data, bytes);
  return {inner.get(), Guarded{whole, inner}};
}

void EmulatedGpu::record(Node node) {
  const std::string name = node.op->name();
  const auto names_it = [&](const std::string& prefix) { return name.starts_with(prefix); };
  const auto on_cpu = [](const Tensor& t) { return t.device().is_cpu(); };
  if (std::any_of(reference_ops_.begin(), reference_ops_.end(), names_it) ||
      !std::all_of(node.inputs.begin(), node.inputs.end(), on_cpu) ||
      !std::all_of(node.outputs.begin(), node.outputs.end(), on_cpu)) {
    const detail::TracerScope reference(eager());
    eager().record(std::move(node));
    return;
  }

  Target target = target_;
  target.workspace = node.op->workspace(node, limits_);
  const std::shared_ptr<Storage> workspace = allocate(Device::cpu(), target.workspace);
  Addresses at{.workspace = workspace->data()};
  for (const Tensor& t : node.inputs) at.inputs.push_back(detail::address_in(t.storage()->data(), t));
  for (const Tensor& t : node.outputs) at.outputs.push_back(detail::address_in(t.storage()->data(), t));
  node.op->prepare(node, target)->enqueue(at);
  ops_.push_back(name);

  check_guards(workspace, *node.op, "its workspace");
  for (const Tensor& t : node.outputs) check_guards(t.storage(), *node.op, "an output");
  synchronize(Device::cpu());  // Reports a bad index.
}

void EmulatedGpu::require_values(const Tensor& tensor, std::string_view action) const {
  eager().require_values(tensor, action);
}

}  // namespace snug::test
