#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "planner/planner.h"

namespace snug::detail {

/// The address at which each of a plan's buffers starts.
using Bases = std::vector<std::byte*>;

/// A node of a planned step, ready to launch wherever its buffers are.
class PreparedKernel {
 public:
  PreparedKernel(const PlannedStep& step, size_t position, Device device);

  const Node& node() const { return *node_; }
  Launch& launch() const { return *launch_; }
  /// The buffers of the plan that it touches.
  const std::vector<size_t>& buffers() const { return buffers_; }

  Addresses addresses(const Bases& bases, NativeStream stream) const;
  void enqueue(const Bases& bases, NativeStream stream) const { launch_->enqueue(addresses(bases, stream)); }

 private:
  const Node* node_;
  std::unique_ptr<Launch> launch_;
  /// For each operand that stands for memory, in order.
  std::vector<size_t> buffers_;
  std::optional<size_t> workspace_;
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

}  // namespace snug::detail
