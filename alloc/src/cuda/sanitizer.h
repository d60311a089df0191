#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace snug::cuda {

/// Tells compute-sanitizer that a vendor's library writes these bytes. Its initcheck does not see stores
/// through a tensor map, which cuBLASLt and cuDNN use from sm_90 on, and would call their results
/// uninitialised. It costs next to nothing unless the tool is attached, and does nothing before CUDA 13.
void mark_written(const void* start, int64_t bytes, cudaStream_t stream);

}  // namespace snug::cuda
