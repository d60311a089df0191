// Runs ops on emulated kernels, in memory that shows stray reads and writes.

#include <algorithm>

#include "support/emulator.h"
#include "support/guards.h"

namespace snug::test {

EmulatedGpu::EmulatedGpu(Target target, WorkspaceLimits limits)
    : target_(std::move(target)), limits_(limits) {}

std::shared_ptr<Storage> EmulatedGpu::allocate(Device device, int64_t bytes) {
  return device.is_cpu() ? guarded_storage(device, bytes) : eager().allocate(device, bytes);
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

  launch_guarded(node, target_, limits_, is_generic_);
  ops_.push_back(name);
}

void EmulatedGpu::require_values(const Tensor& tensor, std::string_view action) const {
  eager().require_values(tensor, action);
}

}  // namespace snug::test
