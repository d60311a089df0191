// The imitation's driver, whose functions are looked up by name.

#include <cstring>

#include "cuda/api.h"
#include "machines/cuda/machine.h"

namespace snug::test {
namespace {

/// Each module has one function, and both are known by its number.
template <class Handle>
Handle numbered(size_t number) {
  return reinterpret_cast<Handle>(number);  // NOLINT(performance-no-int-to-ptr)
}

template <class T, class Value>
CUresult answer(T* place, Value value) {
  *place = value;
  return CUDA_SUCCESS;
}

CUresult if_maps() { return machine.maps_memory ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED; }

CUresult load_module(CUmodule* module, const void* code) {
  const std::lock_guard lock(imitation::mutex);
  // Machine code is left at the first zero of its header.
  machine.modules.emplace_back(static_cast<const char*>(code));
  return answer(module, numbered<CUmodule>(machine.modules.size()));
}

CUresult launch_kernel(const CUlaunchConfig* config, CUfunction function, void** arguments,
                       void** /*extra*/) {
  Launched kernel{function};
  if (arguments != nullptr) std::memcpy(&kernel.address, arguments[0], sizeof kernel.address);
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    kernel.starts_early |= config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    kernel.sets_carveout |= config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
  }
  if (kernel.sets_carveout && machine.driver < 12050) return CUDA_ERROR_INVALID_VALUE;
  return imitation::launch(config->hStream, kernel) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult get_parameters(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* parameters) {
  Launched& kernel = imitation::kernel_of(node);
  parameters->func = static_cast<CUfunction>(const_cast<void*>(kernel.function));
  return answer(&parameters->kernelParams, &kernel.address);
}

CUresult set_parameters(CUgraphExec executable, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return answer(&imitation::kernel_of(executable, node),
                Launched{parameters->func, *parameters->kernelParams});
}

cuda::Driver imitate_driver() {
  const auto succeed = [](auto...) { return CUDA_SUCCESS; };
  cuda::Driver driver;
  driver.cuDeviceGet = [](CUdevice* gpu, int index) { return answer(gpu, index); };
  driver.cuDeviceGetAttribute = [](int* value, CUdevice_attribute attribute, CUdevice) {
    if (attribute != CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) return CUDA_ERROR_INVALID_VALUE;
    return answer(value, machine.maps_memory);
  };
  driver.cuDevicePrimaryCtxGetState = [](CUdevice gpu, unsigned*, int* is_active) {
    const std::lock_guard lock(imitation::mutex);
    return answer(is_active, machine.contexts.contains(gpu));
  };
  driver.cuFuncGetAttribute = [](int* value, CUfunction_attribute, CUfunction) { return answer(value, 0); };
  driver.cuFuncSetAttribute = succeed;
  driver.cuGetErrorString = [](CUresult, const char** text) { return answer(text, "the imitation refuses"); };
  driver.cuGraphExecKernelNodeSetParams = set_parameters;
  driver.cuGraphKernelNodeGetParams = get_parameters;
  driver.cuLaunchKernelEx = launch_kernel;
  driver.cuMemAddressFree = succeed;
  // Only kernels touch an arena, so its addresses need no memory.
  driver.cuMemAddressReserve = [](CUdeviceptr* start, size_t bytes, auto...) {
    static CUdeviceptr next = CUdeviceptr{1} << 50;
    *start = (next += bytes) - bytes;
    return if_maps();
  };
  driver.cuMemCreate = [](auto...) { return if_maps(); };
  driver.cuMemGetAllocationGranularity = [](size_t* bytes, auto...) {
    return machine.maps_memory ? answer(bytes, 2_MiB) : CUDA_ERROR_NOT_SUPPORTED;
  };
  driver.cuMemMap = succeed;
  driver.cuMemRelease = succeed;
  driver.cuMemSetAccess = succeed;
  driver.cuMemUnmap = succeed;
  driver.cuModuleGetFunction = [](CUfunction* function, CUmodule module, const char*) {
    return answer(function, reinterpret_cast<CUfunction>(module));
  };
  driver.cuModuleLoadData = load_module;
  driver.cuModuleUnload = succeed;
  driver.cuTensorMapEncodeTiled = succeed;
  driver.cuOccupancyMaxActiveBlocksPerMultiprocessor = [](int* blocks, auto...) { return answer(blocks, 2); };
  return driver;
}

}  // namespace
}  // namespace snug::test

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long, cudaDriverEntryPointQueryResult* found) {
  if (static_cast<int>(version) > snug::test::machine.driver) return cudaErrorInvalidValue;
  const snug::cuda::Driver driver = snug::test::imitate_driver();
  *function = nullptr;
#define SNUG_FIND(wanted) \
  if (std::strcmp(name, #wanted) == 0) *function = reinterpret_cast<void*>(driver.wanted);
  SNUG_DRIVER_FUNCTIONS(SNUG_FIND)
  *found = *function != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}
