#include "runtime/kernels.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <thread>

#include "backend/under_sanitizer.h"
#include "core/host_memory.h"
#include "report/terminal_progress.h"
#include "runtime/prefetch.h"
#include "runtime/walk.h"

namespace snug::detail {
namespace {

/// How a node runs on the CPU.
class ReferenceLaunch final : public Launch {
 public:
  explicit ReferenceLaunch(const Node& node) : node_(node) {}
  void enqueue(const Addresses& at) const override {
    run_reference(*node_.op, with_addresses(node_, at, Device::cpu()));
  }

 private:
  const Node& node_;
};

Tensor placed_at(const Tensor& t, void* first_element, Device device) {
  if (!t.storage()->is_addressed()) return t;
  std::byte* base = first_element == nullptr
                        ? nullptr
                        : static_cast<std::byte*>(first_element) - t.layout().offset * itemsize(t.dtype());
  return with_storage(t, Storage::borrow(device, base, t.storage()->bytes()));
}

LaunchWrapper& launch_wrapper() {
  static LaunchWrapper wrapper;
  return wrapper;
}

}  // namespace

void set_launch_wrapper(LaunchWrapper wrapper) { launch_wrapper() = std::move(wrapper); }

PreparedKernel::PreparedKernel(const PlannedStep& step, size_t position, Device device)
    : node_(&step.ir.nodes[position]), workspace_(step.workspace_of[position]) {
  for_each_addressed(*node_, [&](const Tensor& t, bool /*is_output*/) {
    buffers_.push_back(step.buffer_of.at(t.storage().get()));
    const auto slice = step.slices.find(t.storage().get());
    slices_.push_back(slice != step.slices.end() ? &slice->second : nullptr);
  });
  if (device.is_cuda()) {
    const Target target{device, gpu_info(device), workspace_ ? step.plan.buffers[*workspace_].bytes : 0};
    const std::vector<Tensor> state = state_to_prefetch(step, position, target.gpu);
    for (const Tensor& t : state)
      prefetches_.emplace_back(step.buffer_of.at(t.storage().get()), first_byte(t));
    launch_ = prepare_prefetching(*node_, state, target);
  } else {
    launch_ = std::make_unique<ReferenceLaunch>(*node_);
  }
  if (launch_wrapper()) launch_ = launch_wrapper()(*node_, position, std::move(launch_));
}

Addresses PreparedKernel::addresses(const Bases& bases, NativeStream stream,
                                    const Iterations& iterations) const {
  size_t operand = 0;
  const auto address = [&](const Tensor& t) {
    if (!t.storage()->is_addressed()) return address_in(t.storage()->data(), t);
    std::byte* base = bases[buffers_[operand]];
    if (const SlicePlace* const slice = slices_[operand++]; slice != nullptr && base != nullptr) {
      base += slice->offset;
      for (size_t i = 0; i < std::min(iterations.size(), slice->strides.size()); ++i)
        base += iterations[i] * slice->strides[i];
    }
    return address_in(base, t);
  };
  Addresses at{.workspace = workspace_ ? bases[*workspace_] : nullptr, .stream = stream};
  for (const Tensor& t : node_->inputs) at.inputs.push_back(address(t));
  for (const auto& [buffer, offset] : prefetches_) at.inputs.push_back(bases[buffer] + offset);
  for (const Tensor& t : node_->outputs) at.outputs.push_back(address(t));
  return at;
}

std::vector<PreparedKernel> prepare_kernels(const PlannedStep& step, Device device) {
  const size_t count = step.ir.nodes.size();
  std::vector<PreparedKernel> kernels(count);
  std::atomic<size_t> next = 0;
  TerminalProgress progress("compiling kernels", count);
  const auto work = [&] {
    for (size_t position = next++; position < count; position = next++) {
      kernels[position] = PreparedKernel(step, position, device);
      progress.advance();
    }
  };
  // compute-sanitizer may deadlock when several threads load kernels at once.
  const size_t threads = device.is_cuda() && !is_under_sanitizer()
                             ? std::min<size_t>({count, std::thread::hardware_concurrency(), 16})
                             : 1;
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < threads; ++i) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return kernels;
}

Node with_addresses(Node node, const Addresses& at, Device device) {
  for (size_t i = 0; i < node.inputs.size(); ++i)
    node.inputs[i] = placed_at(node.inputs[i], at.inputs[i], device);
  for (size_t i = 0; i < node.outputs.size(); ++i)
    node.outputs[i] = placed_at(node.outputs[i], at.outputs[i], device);
  return node;
}

StepWork host_replayer(const PlannedStep& step, const std::vector<PreparedKernel>& kernels) {
  const std::vector<PlannedBuffer>& buffers = step.plan.buffers;
  std::vector<std::vector<size_t>> born_at(kernels.size());
  for (size_t i = 0; i < buffers.size(); ++i) {
    if ((buffers[i].role == PlannedBuffer::Role::temporary || buffers[i].host_offset >= 0) &&
        buffers[i].bytes > 0)
      born_at[buffers[i].first].push_back(i);
  }
  return [&step, &kernels, born_at](const Bases& bases, NativeStream stream) {
    const auto launch = [&](size_t position, const Addresses& at) {
      for (const size_t i : born_at[position]) std::memset(bases[i], 0xff, step.plan.buffers[i].bytes);
      kernels[position].launch().enqueue(at);
    };
    for_each_launch(step, kernels, bases, stream, Device::cpu(), launch);
  };
}

#if !SNUG_WITH_CUDA
StepWork cuda_replayer(const PlannedStep& /*step*/, const std::vector<PreparedKernel>& /*kernels*/,
                       const Bases& /*bases*/, Device /*device*/) {
  throw CudaError("snug was built without the CUDA Toolkit");
}
#endif

}  // namespace snug::detail
