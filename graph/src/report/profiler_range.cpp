#include "report/profiler_range.h"

#if SNUG_WITH_CUDA
#include <nvtx3/nvToolsExt.h>
#endif

namespace snug::detail {

#if SNUG_WITH_CUDA
ProfilerRange::ProfilerRange(const char* name) { nvtxRangePushA(name); }
ProfilerRange::~ProfilerRange() { nvtxRangePop(); }
#else
ProfilerRange::ProfilerRange(const char* /*name*/) {}
ProfilerRange::~ProfilerRange() = default;
#endif

}  // namespace snug::detail
