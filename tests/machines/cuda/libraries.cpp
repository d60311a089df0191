// As much of cuFFT, cuDNN and cuBLASLt as shows how they start. It includes none of their headers, and leaves
// out the last arguments of a function where it has no use for them.

#include "machines/cuda/machine.h"

using namespace snug::test;

namespace {

/// Takes memory for a library's kernels.
bool starts() {
  constexpr int64_t bytes = int64_t{64} << 20;
  const std::lock_guard lock(imitation::mutex);
  if (!machine.libraries_start || machine.free_bytes < bytes) return false;
  machine.free_bytes -= bytes;
  return true;
}

// None of them says that it was memory that it lacked.
constexpr int cufft_internal_error = 5, cudnn_internal_error = 4000, cublas_not_initialized = 1;
constexpr int cublas_not_supported = 15;

void* cufft_stream = nullptr;

}  // namespace

extern "C" {

int cufftCreate() { return starts() ? 0 : cufft_internal_error; }
int cufftDestroy() { return 0; }
int cufftSetAutoAllocation() { return 0; }
int cufftSetWorkArea() { return 0; }
int cufftXtMakePlanMany() { return 0; }

int cufftSetStream(int /*plan*/, void* stream) {
  cufft_stream = stream;
  return 0;
}

int cufftXtExec(int /*plan*/, void* input) {
  return imitation::launch(cufft_stream, {&cufft_stream, input}) ? 0 : cufft_internal_error;
}

int cublasLtCreate(void** handle) {
  *handle = &machine;
  return starts() ? 0 : cublas_not_initialized;
}

int cublasLtMatmulAlgoGetHeuristic() { return cublas_not_supported; }

int cudnnCreate(void** handle) {
  const std::lock_guard lock(imitation::mutex);
  if (!starts()) return cudnn_internal_error;
  machine.cudnn_streams[*handle = new char] = nullptr;
  return 0;
}

/// The real one records an event on the stream that the handle had.
int cudnnSetStream(void* handle, void* stream) {
  const std::lock_guard lock(imitation::mutex);
  void*& own = machine.cudnn_streams.at(handle);
  if (own != nullptr && own != stream && (imitation::is_destroyed(own) || imitation::is_capturing(own)))
    return cudnn_internal_error;
  own = stream;
  return 0;
}

int cudnnBackendCreateDescriptor() {
  constexpr int not_supported = 3000;
  return not_supported;
}
}
