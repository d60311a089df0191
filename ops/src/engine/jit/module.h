#pragma once

#include <snug/op.h>

#include <array>
#include <functional>
#include <memory>
#include <string>

namespace snug::jit {

/// The size of one launch. Grids are one-dimensional, since the other two dimensions end at 65,535.
struct Grid {
  int64_t blocks = 1;
  int threads = 256;
  int64_t shared_bytes = 0;  ///< Dynamic shared memory.
  /// False for a kernel that does not call `await_inputs()`.
  bool may_start_early = true;
  /// For a brief kernel between two that fill the shared memory. With the same split between that and L1, it
  /// can run on a multiprocessor where one of them waits.
  bool shrinks_l1 = false;
};

/// An `extern "C" __global__` function, which calls `await_inputs()` first. It keeps its module loaded.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// The arguments must have exactly the types of the kernel's parameters.
  template <class... Arguments>
  void launch(const Grid& grid, NativeStream stream, Arguments... arguments) const {
    std::array<void*, sizeof...(Arguments)> pointers = {&arguments...};
    launch_with(grid, stream, pointers.data());
  }

  /// Takes a pointer to each argument.
  virtual void launch_with(const Grid& grid, NativeStream stream, void** arguments) const = 0;

  /// How many such blocks fit on a multiprocessor at once, for sizing a persistent grid.
  virtual int resident_blocks(int threads, int64_t shared_bytes) const = 0;
};

/// Compiled source.
class Module {
 public:
  virtual ~Module() = default;
  virtual std::shared_ptr<const Kernel> kernel(const std::string& name) const = 0;
};

/// A line for a source that holds generated code. The compiler then rounds each product and sum by itself, so
/// that a value has the same bits in whichever kernel, or pass over a row, computes it. A fused multiply-add
/// has to be written out there.
inline constexpr std::string_view no_contraction = "// snug: no contraction\n";

/// Compiles `source` for the target and loads it, unless memory or the disk cache has it. The prelude comes
/// first, and the source may `#include` any kernel file by its path in its layer. Thread-safe. Throws
/// CudaError.
std::shared_ptr<const Module> load(const std::string& source, const Target& target);

/// Stands in for a GPU in `load`, for targets whose device is not one. It is how tests run kernels on the
/// host, or only compile them. The source that it gets includes the prelude.
using Loader = std::function<std::shared_ptr<const Module>(const std::string& source, const Target& target)>;
void set_host_loader(Loader loader);

/// A Launch that only calls `enqueue`, which must not hold tensors.
std::unique_ptr<Launch> make_launch(std::function<void(const Addresses&)> enqueue);

/// What a kernel passes to `checked_index`.
void* index_fault_address(const Target& target);

/// NVRTC's output for an architecture. It needs no GPU.
enum class Output { cubin, ptx };
std::string compile(const std::string& source, int sm, Output output = Output::cubin);

/// The part of `load` that needs CUDA.
std::shared_ptr<const Module> load_on_gpu(const std::string& source, const Target& target);

}  // namespace snug::jit
