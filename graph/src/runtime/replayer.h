#pragma once

#include "runtime/kernels.h"

namespace snug::detail {

/// Runs all of a step's kernels. It refers to the step and the kernels that it was made for.
class Replayer {
 public:
  virtual ~Replayer() = default;
  /// Only the inputs, the outputs and the arena as a whole may have moved since the last call.
  virtual void replay(const Bases& bases, NativeStream stream) = 0;
};

/// Runs the references in the arena, at the planned offsets. Each temporary starts as NaN, so that a fault in
/// a pass or in the plan shows without a GPU.
std::unique_ptr<Replayer> host_replayer(const PlannedStep& step, const std::vector<PreparedKernel>& kernels);

/// Records a CUDA graph, with the inputs and outputs at `bases` for now.
std::unique_ptr<Replayer> cuda_replayer(const PlannedStep& step, const std::vector<PreparedKernel>& kernels,
                                        const Bases& bases, Device device);

}  // namespace snug::detail
