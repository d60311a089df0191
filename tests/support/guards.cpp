#include "support/guards.h"

#include <snug/stream.h>

#include <algorithm>

#include "core/size_generic.h"
#include "core/storage.h"
#include "core/transfer.h"

namespace snug::test {
namespace {

constexpr int64_t guard_bytes = 1024;
constexpr std::byte poison{0xff};
/// Larger tensors are for tests that touch a few pages of them.
constexpr int64_t largest_poisoned = 256_MiB;

/// The deleter of a storage that lies between two guards in `whole`, and so the mark of one.
struct Guarded {
  std::shared_ptr<Storage> whole;
  std::shared_ptr<Storage> inner;

  // As with make_shared, the address is not used again while a weak pointer lives. A gradient tape relies on
  // that.
  void operator()(Storage* /*inner*/) { whole = nullptr; }
};

Tensor bytes_at(const std::shared_ptr<Storage>& storage, int64_t offset, int64_t count) {
  return {storage, u8, {{count}, {1}, offset}};
}

Tensor bytes_in(std::vector<std::byte>& host) {
  return bytes_at(Storage::borrow(Device::cpu(), host.data(), std::ssize(host)), 0, std::ssize(host));
}

void check_operands(const Node& node) {
  for (const Tensor& t : node.inputs) check_guards(t.storage(), node.op->name(), "an input");
  for (const Tensor& t : node.outputs) check_guards(t.storage(), node.op->name(), "an output");
}

}  // namespace

std::shared_ptr<Storage> guarded_storage(Device device, int64_t bytes) {
  const std::shared_ptr<Storage> whole = Storage::allocate(device, checked_add(bytes, 2 * guard_bytes));
  const auto fill = [&](int64_t offset, int64_t count) {
    std::vector<std::byte> host(count, poison);
    detail::transfer(bytes_at(whole, offset, count), bytes_in(host));
  };
  fill(0, guard_bytes + (bytes <= largest_poisoned ? bytes : 0));
  fill(guard_bytes + bytes, guard_bytes);
  const std::shared_ptr<Storage> inner = Storage::borrow(device, whole->data() + guard_bytes, bytes);
  return {inner.get(), Guarded{whole, inner}};
}

void check_guards(const std::shared_ptr<Storage>& storage, std::string_view who, std::string_view what) {
  const Guarded* const guarded = std::get_deleter<Guarded>(storage);
  if (guarded == nullptr) return;
  const auto check = [&](int64_t offset, std::string_view side) {
    std::vector<std::byte> host(guard_bytes);
    detail::transfer(bytes_in(host), bytes_at(guarded->whole, offset, guard_bytes));
    if (std::count(host.begin(), host.end(), poison) != guard_bytes)
      throw std::logic_error(fmt::format("{} wrote {} of {}", who, side, what));
  };
  check(0, "before the start");
  check(guard_bytes + storage->bytes(), "past the end");
}

void launch_guarded(const Node& node, Target target, const WorkspaceLimits& limits, bool is_generic) {
  target.workspace = node.op->workspace(node, limits);
  const auto* generic = is_generic ? dynamic_cast<const detail::SizeGeneric*>(node.op.get()) : nullptr;
  const auto [launch, bytes] = generic != nullptr
                                   ? generic->prepare_generic(node, target)
                                   : detail::PreparedLaunch{node.op->prepare(node, target), target.workspace};
  const std::shared_ptr<Storage> workspace = guarded_storage(target.device, bytes);
  Addresses at{.workspace = workspace->data(), .stream = Stream::current(target.device).native()};
  for (const Tensor& t : node.inputs) at.inputs.push_back(detail::address_in(t.storage()->data(), t));
  for (const Tensor& t : node.outputs) at.outputs.push_back(detail::address_in(t.storage()->data(), t));
  launch->enqueue(at);
  synchronize(target.device);  // It also reports a bad index.
  check_guards(workspace, node.op->name(), "its workspace");
  check_operands(node);
}

std::shared_ptr<Storage> GuardedOps::allocate(Device device, int64_t bytes) {
  return device.is_meta() ? eager().allocate(device, bytes) : guarded_storage(device, bytes);
}

void GuardedOps::record(Node node) {
  const Device device = common_device(node.outputs, node.op->name());
  if (device.is_cuda()) return launch_guarded(node, {device, gpu_info(device)});
  {
    const detail::TracerScope reference(eager());
    eager().record(node);
  }
  check_operands(node);
}

void GuardedOps::require_values(const Tensor& tensor, std::string_view action) const {
  eager().require_values(tensor, action);
}

}  // namespace snug::test
