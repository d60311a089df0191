#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <utility>
#include <vector>

namespace snug::cuda {

/// Whether compute-sanitizer started this process.
bool makes_marks();

/// Tells compute-sanitizer that a vendor's library writes these bytes. Its initcheck does not see stores
/// through a tensor map, which cuBLASLt and cuDNN use from sm_90 on, and would call their results
/// uninitialised. It does nothing without the tool, or before CUDA 13.
void mark_written(const void* start, int64_t bytes, cudaStream_t stream);

/// The marks of captured work. They are no part of a graph, so each launch of it must make them.
class CapturedMarks {
 public:
  /// Until the end of its scope, this thread's `mark_written` calls are only kept in `marks`, which start
  /// empty.
  class Recording {
   public:
    explicit Recording(CapturedMarks& marks);
    ~Recording();
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;
  };

  void replay(cudaStream_t stream) const;

 private:
  std::vector<std::pair<const void*, int64_t>> ranges_;
};

}  // namespace snug::cuda
