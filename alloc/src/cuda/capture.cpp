#include "cuda/capture.h"

namespace snug::cuda {

Capture::Capture(cudaStream_t stream) : stream_(stream) {
  // Relaxed, so that neither other threads nor a library that loads its kernels lazily can spoil the capture.
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), "cudaStreamBeginCapture");
}

Capture::~Capture() {
  if (!is_open_) return;
  // The failure that brought us here is being reported, and this call would only repeat it.
  cudaGraph_t graph = nullptr;
  if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) warn(cudaGraphDestroy(graph), "cudaGraphDestroy");
  cudaGetLastError();
}

std::vector<cudaGraphNode_t> Capture::nodes() const {
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(stream_, &status, nullptr, &graph), "cudaStreamGetCaptureInfo");
  size_t count = 0;
  check(cudaGraphGetNodes(graph, nullptr, &count), "cudaGraphGetNodes");
  std::vector<cudaGraphNode_t> found(count);
  if (count > 0) check(cudaGraphGetNodes(graph, found.data(), &count), "cudaGraphGetNodes");
  return found;
}

Owned<cudaGraph_t> Capture::end() {
  is_open_ = false;
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(stream_, &graph), "cudaStreamEndCapture");
  return {graph, [](cudaGraph_t g) { warn(cudaGraphDestroy(g), "cudaGraphDestroy"); }};
}

Owned<cudaGraphExec_t> instantiate(cudaGraph_t graph) {
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph, 0), "cudaGraphInstantiate");
  return {executable, [](cudaGraphExec_t e) { warn(cudaGraphExecDestroy(e), "cudaGraphExecDestroy"); }};
}

Owned<cudaEvent_t> new_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "cudaEventCreate");
  return {event, [](cudaEvent_t e) { warn(cudaEventDestroy(e), "cudaEventDestroy"); }};
}

float elapsed_ms(cudaEvent_t start, cudaEvent_t stop) {
  float elapsed = 0;
  check(cudaEventElapsedTime(&elapsed, start, stop), "cudaEventElapsedTime");
  return elapsed;
}

}  // namespace snug::cuda
