// Loads compiled code into the driver, and launches it.

#include <algorithm>

#include "cuda/api.h"
#include "cuda/room.h"
#include "jit/cuda/toolchain.h"
#include "jit/module.h"

namespace snug::jit {
namespace {

using cuda::check;
using cuda::driver;

/// How many of the attributes of an early start may be given. Before 12.3 the driver has no edge for one in a
/// graph, and before 12.5 a launch has no carveout.
unsigned usable_attributes(const GpuInfo& gpu) {
  if (gpu.sm < 90) return 0;
  const int version = cuda::driver_version();
  return version >= 12050 ? 2 : version >= 12030 ? 1 : 0;
}

class GpuKernel final : public Kernel {
 public:
  GpuKernel(std::shared_ptr<CUmod_st> module, const std::string& name, const Target& target)
      : module_(std::move(module)), device_(target.device), attributes_(usable_attributes(target.gpu)) {
    const cuda::DeviceScope scope(device_);
    check(driver().cuModuleGetFunction(&function_, module_.get(), name.c_str()), "cuModuleGetFunction");
    // Raised once and to the limit, since other launches share the function.
    int fixed = 0;
    check(driver().cuFuncGetAttribute(&fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function_),
          "cuFuncGetAttribute");
    check(driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      static_cast<int>(target.gpu.shared_memory_per_block) - fixed),
          "cuFuncSetAttribute");
  }

  void launch_with(const Grid& grid, NativeStream stream, void** arguments) const override {
    if (grid.blocks > INT32_MAX) throw ShapeError(fmt::format("a kernel cannot have {} blocks", grid.blocks));
    std::array<CUlaunchAttribute, 2> overlap{};
    overlap[0].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    overlap[0].value.programmaticStreamSerializationAllowed = 1;
    overlap[1].id = CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
    overlap[1].value.sharedMemCarveout = CU_SHAREDMEM_CARVEOUT_MAX_SHARED;
    const CUlaunchConfig config{
        .gridDimX = static_cast<unsigned>(grid.blocks),
        .gridDimY = 1,
        .gridDimZ = 1,
        .blockDimX = static_cast<unsigned>(grid.threads),
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = static_cast<unsigned>(grid.shared_bytes),
        .hStream = stream,
        .attrs = overlap.data(),
        .numAttrs = grid.may_start_early ? std::min(1U + grid.shrinks_l1, attributes_) : 0U};
    const cuda::DeviceScope scope(device_);
    // The driver may have to grow the threads' stacks.
    cuda::with_room(device_, "a kernel's launch", [&] {
      check(driver().cuLaunchKernelEx(&config, function_, arguments, nullptr), "cuLaunchKernelEx");
    });
  }

  int resident_blocks(int threads, int64_t shared_bytes) const override {
    const cuda::DeviceScope scope(device_);
    int blocks = 0;
    check(driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function_, threads, shared_bytes),
          "cuOccupancyMaxActiveBlocksPerMultiprocessor");
    return blocks;
  }

 private:
  std::shared_ptr<CUmod_st> module_;
  Device device_;
  unsigned attributes_;
  CUfunction function_ = nullptr;
};

class GpuModule final : public Module {
 public:
  GpuModule(const std::string& code, Target target) : target_(std::move(target)) {
    const cuda::DeviceScope scope(target_.device);
    CUmodule module = nullptr;
    check(driver().cuModuleLoadData(&module, code.data()), "cuModuleLoadData");
    module_.reset(module, [gpu = target_.device.index()](CUmodule m) {
      cuda::release_on(gpu, [&] { cuda::warn(driver().cuModuleUnload(m), "cuModuleUnload"); });
    });
  }

  std::shared_ptr<const Kernel> kernel(const std::string& name) const override {
    return cuda::with_room(target_.device, "a kernel's code",
                           [&] { return std::make_shared<GpuKernel>(module_, name, target_); });
  }

 private:
  Target target_;
  std::shared_ptr<CUmod_st> module_;
};

/// `gpu_info` gives an older one if SNUG_GPU_ARCH asks for that.
int true_architecture(Device device) {
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, device.index()), "cudaDeviceGetAttribute");
    return value;
  };
  return 10 * attribute(cudaDevAttrComputeCapabilityMajor) + attribute(cudaDevAttrComputeCapabilityMinor);
}

/// `sm`, or for a card that is newer than NVRTC the newest before it that NVRTC knows.
int architecture_to_compile(int sm) {
  const std::vector<int> known = known_architectures();
  const auto later = std::ranges::upper_bound(known, sm);
  return later == known.begin() ? sm : *std::prev(later);
}

}  // namespace

std::shared_ptr<const Module> load_on_gpu(const std::string& source, const Target& target) {
  // Machine code runs only on its own architecture. The driver translates an older one's PTX.
  const int sm = architecture_to_compile(target.gpu.sm);
  const Output output = sm == true_architecture(target.device) ? Output::cubin : Output::ptx;
  const std::string code = compile(source, sm, output);
  return cuda::with_room(target.device, "a kernel's code",
                         [&] { return std::make_shared<GpuModule>(code, target); });
}

}  // namespace snug::jit
