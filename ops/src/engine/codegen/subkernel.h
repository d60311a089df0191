#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "codegen/plane.h"
#include "jit/module.h"

namespace snug::codegen {

/// One 64-bit parameter of a kernel.
struct Slot {
  enum class Kind : uint8_t {
    number,     ///< `value` itself.
    input,      ///< The address of input number `value`.
    immediate,  ///< Eight bytes of input number `value`.
    output,     ///< The address of output number `value`.
    workspace,  ///< The address of the workspace.
    fault,      ///< The address of the device's IndexFault.
  };
  Kind kind;
  int64_t value = 0;
  /// Added to an address. Of an immediate, where its bytes start.
  int64_t byte_offset = 0;
};

/// The work of one loop in one launch. Several can share a launch, each with its own range of blocks.
struct Subkernel {
  /// Statements in terms of `block`, its number within the subkernel, and `slot(i)`.
  std::string body;
  std::vector<Slot> slots;
  jit::Grid grid;
};

/// The source that a body needs before it, for a kernel whose one parameter is `Parameters parameters`.
std::string declare_parameters(size_t slots);

/// Such a kernel, ready to launch.
struct SlotKernel {
  std::shared_ptr<const jit::Kernel> kernel;
  jit::Grid grid;
  std::vector<Slot> slots;
  void* fault;

  /// `leading` are the arguments that the kernel takes before its parameters, in exactly its types.
  template <class... Leading>
  void launch(const Addresses& at, Leading&&... leading) const {
    std::vector<int64_t> values = parameters(at);
    std::array<void*, sizeof...(Leading) + 1> arguments = {&leading..., values.data()};
    kernel->launch_with(grid, at.stream, arguments.data());
  }
  /// The values of the slots.
  std::vector<int64_t> parameters(const Addresses& at) const;
};

/// The subkernel that `write` makes for `count` positions of the loop's first axis, from `first` on.
Subkernel write_slice(loop::Loop loop, int64_t first, int64_t count,
                      const std::function<Subkernel(const loop::Loop&)>& write);

/// For an elementwise loop: subkernels that may run side by side. Its vectors are narrowed to give it
/// `least_blocks`.
std::vector<Subkernel> elementwise_subkernels(loop::Loop loop, Sizes sizes = Sizes::fixed,
                                              int64_t least_blocks = 0);

/// For an elementwise loop whose axes are in the order of its output, if it has a large input in another
/// order.
std::optional<Subkernel> transposing_subkernel(const loop::Loop& loop, Sizes sizes = Sizes::fixed);

/// For a stencil, unless it is small, gathers by data, or has long rows.
std::optional<Subkernel> stencil_subkernel(loop::Loop loop);

/// For a loop that reduces: subkernels that must run one after the other.
std::vector<Subkernel> reduction_subkernels(loop::Loop loop, const GpuInfo& gpu, Sizes sizes = Sizes::fixed);
int64_t reduction_workspace(loop::Loop loop, Sizes sizes = Sizes::fixed);

/// For a loop of (rows, columns) inside another kernel: each block of `threads` computes `rows` of it. The
/// body needs `out0`, which may point to shared memory past the subkernel's own.
Subkernel shared_rows_subkernel(loop::Loop loop, int threads, int rows);

}  // namespace snug::codegen
