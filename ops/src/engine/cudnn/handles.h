#pragma once

#include <cudnn_graph.h>
#include <snug/device.h>

#include <functional>

// cuDNN's handles. Each function needs its GPU to be the current one, and is thread-safe.

namespace snug::cudnn {

using HandleUser = std::function<void(cudnnHandle_t)>;

/// Has a handle ready for one more stream. Throws CudaError if cuDNN does not start, and OutOfMemory.
void keep_a_spare_handle(Device gpu);

/// It has a handle of its own, so that a launch never waits for another thread's compilation.
void with_planning_handle(Device gpu, const HandleUser& plan);

/// What `launch` queues through the handle is in order on `stream`. Launches on a GPU take turns on the host,
/// as threads may not execute one plan at the same time.
void with_handle_on(Device gpu, cudaStream_t stream, const HandleUser& launch);

}  // namespace snug::cudnn
