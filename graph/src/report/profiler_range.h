#pragma once

#if SNUG_WITH_CUDA
#include <nvtx3/nvToolsExt.h>
#endif

namespace snug::detail {

/// An NVTX range until the end of the scope. It costs next to nothing unless a profiler is attached.
class ProfilerRange {
 public:
#if SNUG_WITH_CUDA
  explicit ProfilerRange(const char* name) { nvtxRangePushA(name); }
  ~ProfilerRange() { nvtxRangePop(); }
#else
  explicit ProfilerRange(const char* /*name*/) {}
#endif
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
};

}  // namespace snug::detail
