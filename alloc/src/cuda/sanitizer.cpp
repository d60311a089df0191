#include "cuda/sanitizer.h"

#if CUDART_VERSION >= 13000
#include <nvtx3/nvToolsExtMemCudaRt.h>
#endif

#include "backend/under_sanitizer.h"

namespace snug::cuda {
namespace {

thread_local std::vector<std::pair<const void*, int64_t>>* recorded = nullptr;

#if CUDART_VERSION >= 13000
void tell_the_tool(const void* start, int64_t bytes, cudaStream_t stream) {
  static nvtxDomainHandle_t domain = nvtxDomainCreateA("snug");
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
void tell_the_tool(const void* /*start*/, int64_t /*bytes*/, cudaStream_t /*stream*/) {}
#endif

}  // namespace

bool makes_marks() {
  static const bool is_attached = detail::is_under_sanitizer();
  return is_attached;
}

void mark_written(const void* start, int64_t bytes, cudaStream_t stream) {
  if (bytes == 0 || !makes_marks()) return;
  // A mark that is made during a capture can make initcheck forget other writes of the first launch.
  if (recorded != nullptr) {
    recorded->emplace_back(start, bytes);
  } else {
    tell_the_tool(start, bytes, stream);
  }
}

CapturedMarks::Recording::Recording(CapturedMarks& marks) {
  marks.ranges_.clear();
  recorded = &marks.ranges_;
}

CapturedMarks::Recording::~Recording() { recorded = nullptr; }

void CapturedMarks::replay(cudaStream_t stream) const {
  for (const auto& [start, bytes] : ranges_) tell_the_tool(start, bytes, stream);
}

}  // namespace snug::cuda
