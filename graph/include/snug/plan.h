#pragma once

#include <snug/op.h>
#include <snug/step.h>

#include <string>
#include <vector>

namespace snug {

struct PoolOptions {
  /// The most bytes that the pool's graphs may need together: the arena, their state, outputs and inputs.
  int64_t budget = unlimited;
  /// The most scratch memory for one op, which is part of the arena. Each may be 0.
  int64_t gemm_workspace = WorkspaceLimits{}.gemm;
  int64_t fft_workspace = WorkspaceLimits{}.fft;
  int64_t conv_workspace = WorkspaceLimits{}.conv;
  /// Whether a capture times cuBLASLt's candidates, on memory that it already has. Results are cached on
  /// disk.
  bool tune = true;
  /// False keeps each op a kernel of its own and shares no storage, to narrow down a fault.
  bool optimize = true;
};

/// One piece of memory that a step uses.
struct PlannedBuffer {
  enum class Role : uint8_t { state, input, output, temporary, workspace };

  Role role;
  /// From set_name, or else the op that first writes it.
  std::string name;
  Spec spec;
  SourceLine line;
  int64_t bytes = 0;
  /// In the arena, for a temporary or a workspace. Otherwise -1.
  int64_t offset = -1;
  /// The first and the last of Plan::kernels that use it.
  int64_t first = 0;
  int64_t last = 0;
};

/// One op of a step after fusion. It is one kernel, or a few launches of a library.
struct PlannedKernel {
  std::string name;
  SourceLine line;
};

/// Where every byte of a step goes. It does not depend on the device.
struct Plan {
  /// state + inputs + outputs + arena.
  int64_t peak = 0;
  /// The peak if no byte of the arena were ever lost between buffers.
  int64_t lower_bound = 0;

  /// The tensors that the step closes over.
  int64_t state = 0;
  int64_t inputs = 0;
  int64_t outputs = 0;
  /// Temporaries and workspaces, which share memory over time.
  int64_t arena = 0;

  std::vector<PlannedBuffer> buffers;
  std::vector<PlannedKernel> kernels;
};

/// The memory map: the totals, and the largest buffers.
std::string to_string(const Plan& plan);

namespace detail {
Plan plan_step(const PoolOptions& options, const FlatStep& step, const std::vector<StepInput>& inputs);
}

/// What a capture of `step` would plan, with no GPU and no memory: its state may be meta tensors. It may
/// exceed the budget, which only makes workspaces smaller.
template <class Step, std::convertible_to<StepInput>... Inputs>
Plan plan(const PoolOptions& options, Step&& step, const Inputs&... inputs) {
  return detail::plan_step(options, detail::flatten_step(step, std::index_sequence_for<Inputs...>{}),
                           {inputs...});
}

template <class Step, std::convertible_to<StepInput>... Inputs>
Plan plan(Step&& step, const Inputs&... inputs) {
  return plan(PoolOptions{}, step, inputs...);
}

}  // namespace snug

template <>
struct fmt::formatter<snug::Plan> : snug::detail::TextFormatter<snug::Plan> {};
