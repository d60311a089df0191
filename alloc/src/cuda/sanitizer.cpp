#include "cuda/sanitizer.h"

#if CUDART_VERSION >= 13000
#include <nvtx3/nvToolsExtMemCudaRt.h>
#endif

namespace snug::cuda {

#if CUDART_VERSION >= 13000
void mark_written(const void* start, int64_t bytes, cudaStream_t stream) {
  if (bytes == 0) return;
  static const nvtxDomainHandle_t domain = nvtxDomainCreateA("snug");
  const nvtxMemVirtualRangeDesc_t range{.size = static_cast<size_t>(bytes), .ptr = start};
  const nvtxMemMarkInitializedBatch_t ranges{.extCompatID = NVTX_EXT_COMPATID_MEM,
                                             .structSize = sizeof ranges,
                                             .regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                             .regionDescCount = 1,
                                             .regionDescElementSize = sizeof range,
                                             .regionDescElements = &range};
  nvtxMemCudaMarkInitialized(domain, stream, 0, &ranges);
}
#else
void mark_written(const void* /*start*/, int64_t /*bytes*/, cudaStream_t /*stream*/) {}
#endif

}  // namespace snug::cuda
