// cudnnSetStream uses the stream that the handle had before, which by then may be destroyed, or in another
// thread's capture. So a handle gets one stream, which lasts, and keeps it. Work for a stream that may not
// last crosses to one that does, and back.

#include "cudnn/handles.h"

#include <list>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "cuda/capture.h"
#include "cuda/room.h"
#include "cudnn/descriptor.h"

namespace snug::cudnn {
namespace {

/// Allows this thread the calls that someone's strict capture would forbid, until the end of the scope.
class RelaxedScope {
 public:
  RelaxedScope() {
    cuda::check(cudaThreadExchangeStreamCaptureMode(&mode_), "cudaThreadExchangeStreamCaptureMode");
  }
  ~RelaxedScope() {
    cuda::warn(cudaThreadExchangeStreamCaptureMode(&mode_), "cudaThreadExchangeStreamCaptureMode");
  }
  RelaxedScope(const RelaxedScope&) = delete;
  RelaxedScope& operator=(const RelaxedScope&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// Never destroyed, as that waits for the whole device.
cudnnHandle_t new_handle(Device gpu) {
  const RelaxedScope relaxed;
  return cuda::with_room(gpu, "cuDNN", [] {
    cudnnHandle_t handle = nullptr;
    check(cudnnCreate(&handle), "cudnnCreate");
    return handle;
  });
}

/// Empty unless the stream is being captured.
std::optional<unsigned long long> capture_of(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  unsigned long long id = 0;
  cuda::check(cudaStreamGetCaptureInfo(stream, &status, &id), "cudaStreamGetCaptureInfo");
  if (status == cudaStreamCaptureStatusNone) return {};
  return id;
}

bool is_idle(cudaStream_t stream) {
  const RelaxedScope relaxed;
  const cudaError_t status = cudaStreamQuery(stream);
  if (status == cudaErrorNotReady) {
    cudaGetLastError();
    return false;
  }
  cuda::check(status, "cudaStreamQuery");
  return true;
}

/// A lasting stream that works for others.
struct Bridge {
  cudaStream_t stream;
  cuda::Owned<cudaEvent_t> event;
  /// The stream that it worked for last. It is only compared.
  cudaStream_t client;

  void order(cudaStream_t first, cudaStream_t then) const {
    cuda::check(cudaEventRecord(event.get(), first), "cudaEventRecord");
    cuda::check(cudaStreamWaitEvent(then, event.get()), "cudaStreamWaitEvent");
  }
};

class Launcher {
 public:
  /// So that a handle is seldom made in the middle of a capture.
  void keep_a_spare(Device gpu) {
    const std::lock_guard lock(mutex_);
    if (spare_ == nullptr) spare_ = new_handle(gpu);
  }

  void run(Device gpu, cudaStream_t stream, const HandleUser& launch) {
    const std::lock_guard lock(mutex_);
    if (cuda::is_lasting(stream)) return launch(handle_for(gpu, stream));
    Bridge& bridge = bridge_for(stream);
    cudnnHandle_t handle = handle_for(gpu, bridge.stream);
    bridge.client = stream;
    bridge.order(stream, bridge.stream);
    launch(handle);
    bridge.order(bridge.stream, stream);
  }

 private:
  cudnnHandle_t handle_for(Device gpu, cudaStream_t lasting) {
    cudnnHandle_t& handle = by_stream_[lasting];
    if (handle != nullptr) return handle;
    if (spare_ == nullptr) spare_ = new_handle(gpu);
    check(cudnnSetStream(spare_, lasting), "cudnnSetStream");
    return handle = std::exchange(spare_, nullptr);
  }

  /// One that puts `client` behind no other stream's work. A bridge stays in a capture until that ends.
  Bridge& bridge_for(cudaStream_t client) {
    const auto capture = capture_of(client);
    for (Bridge& bridge : bridges_) {
      if (bridge.client != client) continue;
      if (const auto own = capture_of(bridge.stream); !own || own == capture) return bridge;
    }
    for (Bridge& bridge : bridges_) {
      if (!capture_of(bridge.stream) && (capture || is_idle(bridge.stream))) return bridge;
    }
    const RelaxedScope relaxed;
    return bridges_.emplace_back(
        Bridge{cuda::new_lasting_stream(), cuda::new_event(cudaEventDisableTiming), client});
  }

  std::mutex mutex_;
  cudnnHandle_t spare_ = nullptr;
  std::map<cudaStream_t, cudnnHandle_t> by_stream_;
  std::list<Bridge> bridges_;
};

struct Handles {
  std::mutex planning_mutex;
  cudnnHandle_t planning = nullptr;
  Launcher launcher;
};

Handles& handles_of(Device gpu) {
  static auto* const all = new std::vector<Handles>(gpu_count());
  return all->at(gpu.index());
}

}  // namespace

void keep_a_spare_handle(Device gpu) { handles_of(gpu).launcher.keep_a_spare(gpu); }

void with_planning_handle(Device gpu, const HandleUser& plan) {
  Handles& handles = handles_of(gpu);
  const std::lock_guard lock(handles.planning_mutex);
  if (handles.planning == nullptr) handles.planning = new_handle(gpu);
  plan(handles.planning);
}

void with_handle_on(Device gpu, cudaStream_t stream, const HandleUser& launch) {
  handles_of(gpu).launcher.run(gpu, stream, launch);
}

}  // namespace snug::cudnn
