// Loads compiled code into the driver, and launches it.

#include "cuda/api.h"
#include "jit/module.h"

namespace snug::jit {
namespace {

using cuda::check;
using cuda::driver;

class GpuKernel final : public Kernel {
 public:
  GpuKernel(std::shared_ptr<CUmod_st> module, const std::string& name, const Target& target)
      : module_(std::move(module)), device_(target.device), starts_early_(target.gpu.sm >= 90) {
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
        .numAttrs = starts_early_ && grid.may_start_early ? 1U + grid.shrinks_l1 : 0U};
    const cuda::DeviceScope scope(device_);
    check(driver().cuLaunchKernelEx(&config, function_, arguments, nullptr), "cuLaunchKernelEx");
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
  bool starts_early_;
  CUfunction function_ = nullptr;
};

class GpuModule final : public Module {
 public:
  GpuModule(const std::string& code, Target target) : target_(std::move(target)) {
    const cuda::DeviceScope scope(target_.device);
    CUmodule module = nullptr;
    check(driver().cuModuleLoadData(&module, code.data()), "cuModuleLoadData");
    module_.reset(module, [](CUmodule m) { cuda::warn(driver().cuModuleUnload(m), "cuModuleUnload"); });
  }

  std::shared_ptr<const Kernel> kernel(const std::string& name) const override {
    return std::make_shared<GpuKernel>(module_, name, target_);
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

}  // namespace

std::shared_ptr<const Module> load_on_gpu(const std::string& source, const Target& target) {
  // Machine code runs only on its own architecture. The driver translates an older one's PTX.
  const Output output = target.gpu.sm == true_architecture(target.device) ? Output::cubin : Output::ptx;
  return std::make_shared<GpuModule>(compile(source, target.gpu.sm, output), target);
}

}  // namespace snug::jit
