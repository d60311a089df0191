#include "interop/pointer_check.h"

#include "cuda/api.h"

namespace snug::detail {

bool is_reachable_from(Device gpu, const void* address) {
  const cuda::DeviceScope scope(gpu);
  cudaPointerAttributes found{};
  cuda::check(cudaPointerGetAttributes(&found, address), "cudaPointerGetAttributes");
  return found.type == cudaMemoryTypeManaged ||
         (found.type == cudaMemoryTypeDevice && found.device == gpu.index());
}

}  // namespace snug::detail
