#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <snug/device.h>

#include <memory>
#include <string_view>
#include <type_traits>

namespace snug::cuda {

/// Throws CudaError, naming `call`, unless the status is success.
void check(cudaError_t status, std::string_view call);
void check(CUresult status, std::string_view call);

/// For destructors, which cannot throw: reports a failure on stderr.
void warn(cudaError_t status, std::string_view call) noexcept;
void warn(CUresult status, std::string_view call) noexcept;

/// Owns a handle of a CUDA library.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, void (*)(Handle)>;

Owned<cudaStream_t> new_stream();

/// Makes a GPU this thread's current one until the end of the scope.
class DeviceScope {
 public:
  explicit DeviceScope(int index);
  explicit DeviceScope(Device device) : DeviceScope(device.index()) {}
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int previous_ = -1;
};

// clang-format off
#define SNUG_DRIVER_FUNCTIONS(X)       \
  X(cuFuncGetAttribute)                \
  X(cuFuncSetAttribute)                \
  X(cuGetErrorString)                  \
  X(cuGraphExecKernelNodeSetParams)    \
  X(cuGraphKernelNodeGetParams)        \
  X(cuLaunchKernelEx)                  \
  X(cuMemAddressFree)                  \
  X(cuMemAddressReserve)               \
  X(cuMemCreate)                       \
  X(cuMemGetAllocationGranularity)     \
  X(cuMemMap)                          \
  X(cuMemRelease)                      \
  X(cuMemSetAccess)                    \
  X(cuMemUnmap)                        \
  X(cuModuleGetFunction)               \
  X(cuModuleLoadData)                  \
  X(cuModuleUnload)                    \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor)
// clang-format on

/// Driver functions, looked up at run time: a program that links libcuda does not start without a driver.
struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name
#define SNUG_DECLARE(name) decltype(&::name) name = nullptr;
  SNUG_DRIVER_FUNCTIONS(SNUG_DECLARE)
#undef SNUG_DECLARE
};

const Driver& driver();

}  // namespace snug::cuda
