#include "cuda/api.h"

#include <fmt/format.h>
#include <snug/error.h>

namespace snug::cuda {
namespace {

const char* describe(CUresult status) {
  const char* text = nullptr;
  return driver().cuGetErrorString(status, &text) == CUDA_SUCCESS ? text : "unknown driver error";
}

void* find_driver_function(const char* name) {
  // The signatures that these functions have in the headers of CUDA 12 and 13.
  constexpr unsigned abi_version = 12000;
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found{};
  check(cudaGetDriverEntryPointByVersion(name, &function, abi_version, cudaEnableDefault, &found), name);
  if (found != cudaDriverEntryPointSuccess) throw CudaError(fmt::format("the driver has no {}", name));
  return function;
}

}  // namespace

void check(cudaError_t status, std::string_view call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or a library would find our error and report it as its own.
  throw CudaError(fmt::format("{}: {}", call, cudaGetErrorString(status)));
}

void check(CUresult status, std::string_view call) {
  if (status != CUDA_SUCCESS) throw CudaError(fmt::format("{}: {}", call, describe(status)));
}

void warn(cudaError_t status, std::string_view call) noexcept {
  // At exit the runtime may be gone before our static objects, and it has then freed everything itself.
  if (status == cudaSuccess || status == cudaErrorCudartUnloading) return;
  cudaGetLastError();
  fmt::print(stderr, "snug: {}: {}\n", call, cudaGetErrorString(status));
}

void warn(CUresult status, std::string_view call) noexcept {
  if (status == CUDA_SUCCESS || status == CUDA_ERROR_DEINITIALIZED) return;
  fmt::print(stderr, "snug: {}: {}\n", call, describe(status));
}

Owned<cudaStream_t> new_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
  return {stream, [](cudaStream_t s) { warn(cudaStreamDestroy(s), "cudaStreamDestroy"); }};
}

DeviceScope::DeviceScope(int index) {
  // Driver calls need a current context, which a thread has only after its first cudaSetDevice.
  thread_local bool has_context = false;
  int current = 0;
  check(cudaGetDevice(&current), "cudaGetDevice");
  if (current == index && has_context) return;
  check(cudaSetDevice(index), "cudaSetDevice");
  if (current != index && has_context) previous_ = current;
  has_context = true;
}

DeviceScope::~DeviceScope() {
  if (previous_ >= 0) warn(cudaSetDevice(previous_), "cudaSetDevice");
}

const Driver& driver() {
  static const Driver table = [] {
    Driver found;
// NOLINTNEXTLINE(bugprone-macro-parentheses): it takes a name
#define SNUG_FIND(name) found.name = reinterpret_cast<decltype(found.name)>(find_driver_function(#name));
    SNUG_DRIVER_FUNCTIONS(SNUG_FIND)
#undef SNUG_FIND
    return found;
  }();
  return table;
}

}  // namespace snug::cuda
