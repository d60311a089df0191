#include "cuda/api.h"

#include <fmt/format.h>

#include <unordered_set>

#include "backend/global.h"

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

[[noreturn]] void fail(std::string_view call, const char* reason, bool is_out_of_memory) {
  const std::string message = fmt::format("{}: {}", call, reason);
  // The driver does not say how much it wanted.
  if (is_out_of_memory) throw OutOfMemory(message, 1, 0);
  throw CudaError(message);
}

bool has_primary_context(int index) {
  CUdevice gpu = 0;
  check(driver().cuDeviceGet(&gpu, index), "cuDeviceGet");
  unsigned flags = 0;
  int is_active = 0;
  check(driver().cuDevicePrimaryCtxGetState(gpu, &flags, &is_active), "cuDevicePrimaryCtxGetState");
  return is_active != 0;
}

detail::Global<std::unordered_set<cudaStream_t>> lasting_streams;

}  // namespace

void check(cudaError_t status, std::string_view call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or a library would find our error and report it as its own.
  fail(call, cudaGetErrorString(status), status == cudaErrorMemoryAllocation);
}

void check(CUresult status, std::string_view call) {
  if (status != CUDA_SUCCESS) fail(call, describe(status), status == CUDA_ERROR_OUT_OF_MEMORY);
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

cudaStream_t new_lasting_stream() {
  Owned<cudaStream_t> stream = new_stream();
  const auto [lock, lasting] = lasting_streams.lock();
  lasting.insert(stream.get());
  return stream.release();
}

bool is_lasting(cudaStream_t stream) {
  const auto [lock, lasting] = lasting_streams.lock();
  return lasting.contains(stream);
}

int driver_version() {
  int version = 0;
  check(cudaDriverGetVersion(&version), "cudaDriverGetVersion");
  return version;
}

DeviceScope::DeviceScope(int index) {
  // Driver calls need a current context, which a thread has only after its first cudaSetDevice.
  thread_local bool has_context = false;
  int current = 0;
  check(cudaGetDevice(&current), "cudaGetDevice");
  if (current == index && has_context) return;
  // GPU 0 is also the answer for a thread that never chose, and a context there takes hundreds of MiB.
  const bool goes_back = current != index && (current != 0 || has_context || has_primary_context(0));
  check(cudaSetDevice(index), "cudaSetDevice");
  has_context = true;
  if (goes_back) previous_ = current;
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
