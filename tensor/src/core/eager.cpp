// Runs each op as it is called.

#include <algorithm>

#include "core/host_memory.h"
#include "core/live_tensors.h"
#include "core/lru_cache.h"
#include "core/size_generic.h"
#include "core/storage.h"
#include "core/tracer.h"

namespace snug::detail {
namespace {

void append(std::string& key, std::span<const int64_t> numbers) {
  key.append(reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes());
}

/// Everything that Op::prepare may look at, appended to the op's own key.
std::string launch_key(std::string key, const Node& node, const Target& target) {
  key.reserve(key.size() + 512);
  append(key, std::array<int64_t, 3>{target.device.index(), target.workspace, std::ssize(node.inputs)});
  for (const auto* tensors : {&node.inputs, &node.outputs}) {
    for (const Tensor& t : *tensors) {
      const Storage& storage = *t.storage();
      const int64_t kind = static_cast<int>(t.dtype()) << 8 | static_cast<int>(storage.kind());
      append(key,
             std::array{kind << 8 | t.ndim(), storage.is_addressed() ? t.alignment() : t.layout().offset});
      append(key, t.shape());
      append(key, t.strides());
    }
  }
  return key;
}

/// The usual limits, or what the device's budget has left.
WorkspaceLimits workspace_limits(Device device) {
  const MemoryStats stats = device_ledger(device)->stats();
  const int64_t room = (stats.budget - stats.live) / allocation_alignment * allocation_alignment;
  const WorkspaceLimits usual;
  return {std::min(usual.gemm, room), std::min(usual.fft, room), std::min(usual.conv, room)};
}

std::shared_ptr<const PreparedLaunch> prepared(const Node& node, Device device) {
  // Never destroyed: launches hold CUDA objects, and the runtime may be gone first.
  static auto* const launches = new LruCache<const PreparedLaunch>(1024);
  const auto* generic = dynamic_cast<const SizeGeneric*>(node.op.get());
  const Target target{device, gpu_info(device),
                      generic != nullptr ? 0 : node.op->workspace(node, workspace_limits(device))};
  const auto prepare = [&] {
    return std::make_shared<const PreparedLaunch>(
        generic != nullptr ? generic->prepare_generic(node, target)
                           : PreparedLaunch{node.op->prepare(node, target), target.workspace});
  };
  std::string key = node.op->cache_key();
  return key.empty() ? prepare() : launches->get(launch_key(std::move(key), node, target), prepare);
}

Buffer take_workspace(Device device, int64_t bytes) {
  try {
    return {device, bytes, "an op's workspace"};
  } catch (const OutOfMemory& error) {
    throw with_live_tensors(error, device);
  }
}

std::vector<void*> addresses_of(const std::vector<Tensor>& tensors) {
  std::vector<void*> addresses;
  addresses.reserve(tensors.size());
  for (const Tensor& t : tensors) addresses.push_back(address_in(t.storage()->data(), t));
  return addresses;
}

void run_on_gpu(const Node& node, const Stream& stream, StreamUse& use) {
  const std::shared_ptr<const PreparedLaunch> ready = prepared(node, stream.device());
  Buffer workspace = take_workspace(stream.device(), ready->workspace);
  use.write(workspace.hazards());
  ready->launch->enqueue(
      {addresses_of(node.inputs), addresses_of(node.outputs), workspace.data(), stream.native()});
  use.commit();
}

/// As `common_device`, and it checks that the operands have not escaped from a trace.
Device device_of(const Node& node) {
  if (!node.outputs.empty()) {
    const Device device = node.outputs[0].device();
    const auto is_usual = [&](const Tensor& t) {
      return t.storage()->trace() == 0 && t.storage()->device() == device;
    };
    if (std::ranges::all_of(node.inputs, is_usual) && std::ranges::all_of(node.outputs, is_usual))
      return device;
  }
  std::vector<Tensor> operands = node.inputs;
  operands.insert(operands.end(), node.outputs.begin(), node.outputs.end());
  for (const Tensor& t : operands) require_not_escaped(t, 0, node.op->name());
  return common_device(operands, node.op->name());
}

class Eager final : public Tracer {
 public:
  std::shared_ptr<Storage> allocate(Device device, int64_t bytes) override {
    return Storage::allocate(device, bytes);
  }

  void record(Node node) override {
    const Device device = device_of(node);
    if (device.is_meta()) {
      if (!node.outputs.empty() && !node.outputs[0].device().is_meta()) {
        throw Error(
            fmt::format("{}: a meta tensor has no values to write to another device", node.op->name()));
      }
      return;
    }

    const Stream stream = Stream::current(device);
    StreamUse use(stream);
    for (const Tensor& t : node.inputs) declare(use, *t.storage(), false);
    for (const Tensor& t : node.outputs) declare(use, *t.storage(), true);
    if (device.is_cpu()) {
      run_reference(*node.op, node);
    } else {
      run_on_gpu(node, stream, use);
    }
  }

  bool defers() const override { return false; }

  void require_values(const Tensor& tensor, std::string_view action) const override {
    require_not_escaped(tensor, 0, action);
    if (tensor.device().is_meta()) throw Error(fmt::format("{}: a meta tensor has no values", action));
  }
};

}  // namespace

Tracer& Tracer::eager() {
  static auto* const tracer = new Eager;
  return *tracer;
}

}  // namespace snug::detail
