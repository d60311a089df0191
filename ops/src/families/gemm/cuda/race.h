#pragma once

#include <cuda_runtime_api.h>
#include <snug/device.h>

#include <functional>

namespace snug::gemm {

/// Queues one run of a candidate on the stream that it is given.
using EnqueueCandidate = std::function<void(size_t candidate, cudaStream_t stream)>;

/// The fastest of `count` ways to do some work on the current GPU, by timing `repeats` runs at a time on
/// `stream`. The first wins unless another is clearly faster.
size_t fastest_candidate(size_t count, int repeats, const EnqueueCandidate& enqueue, Device gpu,
                         cudaStream_t stream);

}  // namespace snug::gemm
