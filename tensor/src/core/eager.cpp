// Runs each op as it is called.

#include <algorithm>

#include "core/host_memory.h"
#include "core/live_tensors.h"
#include "core/lru_cache.h"
#include "core/storage.h"
#include "core/tracer.h"

namespace snug::detail {
namespace {

void append(std::string& key, int64_t number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof number);
}

/// Everything that Op::prepare may look at, appended to the op's own key.
std::string launch_key(std::string key, const Node& node, const Target& target) {
  append(key, target.device.index());
  append(key, target.workspace);
  append(key, std::ssize(node.inputs));
  for (const auto* tensors : {&node.inputs, &node.outputs}) {
    for (const Tensor& t : *tensors) {
      key += static_cast<char>(t.dtype());
      key += static_cast<char>(t.storage()->kind());
      key += static_cast<char>(t.ndim());
      append(key, t.storage()->is_addressed() ? t.alignment() : t.layout().offset);
      for (const int64_t size : t.shape()) append(key, size);
      for (const int64_t stride : t.strides()) append(key, stride);
    }
  }
  return key;
}

std::shared_ptr<Launch> prepared(const Node& node, const Target& target) {
  // Never destroyed: launches hold CUDA objects, and the runtime may be gone first.
  static auto* const launches = new LruCache<Launch>(1024);
  const auto prepare = [&] { return std::shared_ptr(node.op->prepare(node, target)); };
  std::string key = node.op->cache_key();
  return key.empty() ? prepare() : launches->get(launch_key(std::move(key), node, target), prepare);
}

/// The usual limits, or what the device's budget has left.
WorkspaceLimits workspace_limits(Device device) {
  const MemoryStats stats = device_ledger(device)->stats();
  const int64_t room = (stats.budget - stats.live) / allocation_alignment * allocation_alignment;
  const WorkspaceLimits usual;
  return {std::min(usual.gemm, room), std::min(usual.fft, room), std::min(usual.conv, room)};
}

Buffer take_workspace(const Target& target) {
  try {
    return {target.device, target.workspace, "an op's workspace"};
  } catch (const OutOfMemory& error) {
    throw with_live_tensors(error, target.device);
  }
}

void run_on_gpu(const Node& node, const Stream& stream, StreamUse& use) {
  const Device device = stream.device();
  const Target target{device, gpu_info(device), node.op->workspace(node, workspace_limits(device))};
  const std::shared_ptr<Launch> launch = prepared(node, target);

  Buffer workspace = take_workspace(target);
  use.write(workspace.hazards());
  Addresses at{.workspace = workspace.data(), .stream = stream.native()};
  for (const Tensor& t : node.inputs) at.inputs.push_back(address_in(t.storage()->data(), t));
  for (const Tensor& t : node.outputs) at.outputs.push_back(address_in(t.storage()->data(), t));
  launch->enqueue(at);
  use.commit();
}

class Eager final : public Tracer {
 public:
  std::shared_ptr<Storage> allocate(Device device, int64_t bytes) override {
    return Storage::allocate(device, bytes);
  }

  void record(Node node) override {
    std::vector<Tensor> operands = node.inputs;
    operands.insert(operands.end(), node.outputs.begin(), node.outputs.end());
    for (const Tensor& t : operands) {
      if (t.storage()->trace() != 0) require_not_escaped(t, 0, node.op->name());
    }
    const Device device = common_device(operands, node.op->name());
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
