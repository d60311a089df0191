// Stands between snug and CUDA. It includes none of CUDA's headers: all of these functions take only integers
// and pointers, so one signature with enough words forwards any of them.

#include <dlfcn.h>

#include <cstring>
#include <utility>

#include "faults/injection.h"

namespace {

using snug::test::cuda_fault;
using Word = uintptr_t;

/// An error in each of the libraries.
constexpr int invalid_value = 1;

#define SNUG_WORDS(T) T a, T b, T c, T d, T e, T f, T g, T h, T i, T j, T k, T l, T m, T n, T o, T p
using Function = int (*)(SNUG_WORDS(Word));

/// `change` is 1 for a call that acquires something, and -1 for one that gives it back, which never fails.
template <class... Words>
int forward(void* real, int change, Words... words) {
  if (change >= 0 && cuda_fault.strikes()) return invalid_value;
  const int status = reinterpret_cast<Function>(real)(words...);
  if (status == 0) cuda_fault.held += change;
  return status;
}

}  // namespace

#define SNUG_INTERPOSE(name, change)                   \
  extern "C" int name(SNUG_WORDS(Word)) {              \
    static void* const real = dlsym(RTLD_NEXT, #name); \
    return forward(real, change, SNUG_WORDS());        \
  }

SNUG_INTERPOSE(cublasLtMatmul, 0)
SNUG_INTERPOSE(cublasLtMatmulAlgoGetHeuristic, 0)
SNUG_INTERPOSE(cudaEventCreateWithFlags, 1)
SNUG_INTERPOSE(cudaEventDestroy, -1)
SNUG_INTERPOSE(cudaEventElapsedTime, 0)
SNUG_INTERPOSE(cudaEventRecord, 0)
SNUG_INTERPOSE(cudaEventSynchronize, 0)
SNUG_INTERPOSE(cudaFreeAsync, -1)
SNUG_INTERPOSE(cudaGetDevice, 0)
SNUG_INTERPOSE(cudaGraphDestroy, -1)
SNUG_INTERPOSE(cudaGraphExecDestroy, -1)
SNUG_INTERPOSE(cudaGraphGetNodes, 0)
SNUG_INTERPOSE(cudaGraphInstantiate, 1)
SNUG_INTERPOSE(cudaGraphUpload, 0)
SNUG_INTERPOSE(cudaMallocFromPoolAsync, 1)
SNUG_INTERPOSE(cudaMemGetInfo, 0)
SNUG_INTERPOSE(cudaMemPoolGetAttribute, 0)
SNUG_INTERPOSE(cudaMemcpyAsync, 0)
SNUG_INTERPOSE(cudaSetDevice, 0)
SNUG_INTERPOSE(cudaStreamBeginCapture, 0)
SNUG_INTERPOSE(cudaStreamCreateWithFlags, 1)
SNUG_INTERPOSE(cudaStreamDestroy, -1)
SNUG_INTERPOSE(cudaStreamGetCaptureInfo, 0)
SNUG_INTERPOSE(cudaStreamSynchronize, 0)
SNUG_INTERPOSE(cudaStreamWaitEvent, 0)
SNUG_INTERPOSE(cufftCreate, 1)
SNUG_INTERPOSE(cufftDestroy, -1)
SNUG_INTERPOSE(cufftSetAutoAllocation, 0)
SNUG_INTERPOSE(cufftSetStream, 0)
SNUG_INTERPOSE(cufftSetWorkArea, 0)
SNUG_INTERPOSE(cufftXtExec, 0)
SNUG_INTERPOSE(cufftXtMakePlanMany, 0)

/// A real failure ends the capture too.
extern "C" int cudaStreamEndCapture(void* stream, void** graph) {
  const auto real = reinterpret_cast<int (*)(void*, void**)>(dlsym(RTLD_NEXT, "cudaStreamEndCapture"));
  const int status = real(stream, graph);
  if (status != 0) return status;
  ++cuda_fault.held;
  if (!cuda_fault.strikes()) return 0;
  reinterpret_cast<int (*)(void*)>(dlsym(RTLD_DEFAULT, "cudaGraphDestroy"))(std::exchange(*graph, nullptr));
  return invalid_value;
}

/// The driver's functions are looked up, so they are replaced in the answer.
extern "C" int cudaGetDriverEntryPointByVersion(const char* name, void** function, Word version, Word flags,
                                                void* found) {
  const auto look_up = reinterpret_cast<decltype(&cudaGetDriverEntryPointByVersion)>(
      dlsym(RTLD_NEXT, "cudaGetDriverEntryPointByVersion"));
  const int status = look_up(name, function, version, flags, found);
#define SNUG_REPLACE(wanted, change)                                                                    \
  if (status == 0 && std::strcmp(name, #wanted) == 0) {                                                 \
    static void* const real = *function;                                                                \
    *function =                                                                                         \
        reinterpret_cast<void*>(+[](SNUG_WORDS(Word)) { return forward(real, change, SNUG_WORDS()); }); \
  }
  SNUG_REPLACE(cuFuncGetAttribute, 0)
  SNUG_REPLACE(cuFuncSetAttribute, 0)
  SNUG_REPLACE(cuLaunchKernelEx, 0)
  SNUG_REPLACE(cuMemAddressFree, -1)
  SNUG_REPLACE(cuMemAddressReserve, 1)
  SNUG_REPLACE(cuMemCreate, 1)
  SNUG_REPLACE(cuMemMap, 1)
  SNUG_REPLACE(cuMemRelease, -1)
  SNUG_REPLACE(cuMemSetAccess, 0)
  SNUG_REPLACE(cuMemUnmap, -1)
  SNUG_REPLACE(cuModuleGetFunction, 0)
  SNUG_REPLACE(cuModuleLoadData, 1)
  SNUG_REPLACE(cuModuleUnload, -1)
  SNUG_REPLACE(cuOccupancyMaxActiveBlocksPerMultiprocessor, 0)
  return status;
}
