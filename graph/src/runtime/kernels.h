#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "planner/cost.h"
#include "planner/planner.h"

// The kernels of a planned step: preparing, tuning, replaying and timing them.

namespace snug::detail {

/// The address at which each of a plan's buffers starts.
using Bases = std::vector<std::byte*>;
/// For each unrolled loop around a kernel, from the outermost, how many of its iterations are done. Those
/// that are left out are 0.
using Iterations = std::vector<int64_t>;
/// Queues some work on a step's buffers.
using StepWork = std::function<void(const Bases&, NativeStream)>;

/// A node of a planned step, ready to launch wherever its buffers are.
class PreparedKernel {
 public:
  PreparedKernel() = default;
  PreparedKernel(const PlannedStep& step, size_t position, Device device);

  const Node& node() const { return *node_; }
  Launch& launch() const { return *launch_; }
  /// The buffers of the plan that it touches.
  const std::vector<size_t>& buffers() const { return buffers_; }

  Addresses addresses(const Bases& bases, NativeStream stream, const Iterations& iterations = {}) const;
  void enqueue(const Bases& bases, NativeStream stream, const Iterations& iterations = {}) const {
    launch_->enqueue(addresses(bases, stream, iterations));
  }

 private:
  const Node* node_ = nullptr;
  std::unique_ptr<Launch> launch_;
  /// For each operand that stands for memory, in order.
  std::vector<size_t> buffers_;
  /// The same, and null unless it is a loop's slice.
  std::vector<const SlicePlace*> slices_;
  std::optional<size_t> workspace_;
  /// The buffer and the offset of each range that it prefetches.
  std::vector<std::pair<size_t, int64_t>> prefetches_;
};

/// Stands between each kernel that is prepared from now on and its callers. It is how tests plant faults. It
/// is called on several threads, and must not be set while a step is being captured.
using LaunchWrapper =
    std::function<std::unique_ptr<Launch>(const Node& node, size_t position, std::unique_ptr<Launch> launch)>;
void set_launch_wrapper(LaunchWrapper wrapper);

/// Prepares every node, on several threads, as most of the time goes into compiling.
std::vector<PreparedKernel> prepare_kernels(const PlannedStep& step, Device device);

/// The node with its operands at those addresses on `device`.
Node with_addresses(Node node, const Addresses& at, Device device);

/// Lets the kernels that want to time their alternatives do so. They run on the arena and the outputs, and
/// read the state and the example inputs where they are: no operand is copied. One that has no memory yet, or
/// that must not be overwritten, gets a stand-in if that is small and within `spare_bytes`. Otherwise the
/// kernel is not tuned.
void tune(const PlannedStep& step, const std::vector<PreparedKernel>& kernels, const Bases& bases,
          const std::vector<bool>& has_memory, int64_t spare_bytes, const Stream& stream);

// A replayer runs all of a step's kernels, and refers to the step and the kernels that it was made for. Only
// the inputs, the outputs and the arena as a whole may move between its calls.

/// Runs the references in the arena, at the planned offsets. Each temporary starts as NaN, so that a fault in
/// a pass or in the plan shows without a GPU.
StepWork host_replayer(const PlannedStep& step, const std::vector<PreparedKernel>& kernels);

/// Records a CUDA graph, with the inputs and outputs at `bases` for now.
StepWork cuda_replayer(const PlannedStep& step, const std::vector<PreparedKernel>& kernels,
                       const Bases& bases, Device device);

/// One launch of a kernel.
struct KernelCall {
  const Launch* launch;
  Addresses at;
};

/// Runs the calls on a GPU, after the work on `stream`, waits, and returns the seconds of each.
std::vector<double> time_on_gpu(const std::vector<KernelCall>& calls, const Stream& stream);

/// From its clocks, the width of its bus and its generation.
Ceilings rated_ceilings(Device gpu);

}  // namespace snug::detail
