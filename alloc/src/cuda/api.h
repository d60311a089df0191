#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <snug/device.h>
#include <snug/error.h>

#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>

namespace snug::cuda {

/// Throws CudaError, or OutOfMemory if that is the cause, naming `call`, unless the status is success.
void check(cudaError_t status, std::string_view call);
void check(CUresult status, std::string_view call);

/// For destructors, which cannot throw: reports a failure on stderr.
void warn(cudaError_t status, std::string_view call) noexcept;
void warn(CUresult status, std::string_view call) noexcept;

/// Owns a handle of a CUDA library.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, void (*)(Handle)>;

Owned<cudaStream_t> new_stream();

/// A stream of the current GPU that is never destroyed, so that a library may keep it.
cudaStream_t new_lasting_stream();
bool is_lasting(cudaStream_t stream);

/// The newest CUDA that the driver knows, such as 12040. It may be a minor version older than the toolkit.
int driver_version();

/// Makes a GPU this thread's current one until the end of the scope. A thread that has chosen none stays on
/// it if going back to GPU 0 would start a context there.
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

/// For destructors, which may run on any thread: calls `release` with that GPU current, if it can be made so.
template <class Release>
void release_on(int index, Release release) noexcept {
  std::optional<DeviceScope> scope;
  try {
    scope.emplace(index);
  } catch (const Error&) {
    // The context is lost, or the process is ending. `release` reports what is worth reporting.
  }
  release();
}

// clang-format off
#define SNUG_DRIVER_FUNCTIONS(X)       \
  X(cuDeviceGet)                       \
  X(cuDeviceGetAttribute)              \
  X(cuDevicePrimaryCtxGetState)        \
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
  X(cuTensorMapEncodeTiled)            \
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
