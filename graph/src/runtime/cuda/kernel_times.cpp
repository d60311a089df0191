#include "runtime/kernel_times.h"

#include "cuda/capture.h"

namespace snug::detail {

using cuda::check;

// The events are nodes of a graph. Launched from the host one by one, short kernels would be timed by how
// fast the host queues them.
std::vector<double> time_on_gpu(const std::vector<PreparedKernel>& kernels, const Bases& bases,
                                const Stream& stream) {
  const cuda::DeviceScope scope(stream.device());
  cuda::Capture capture(stream.device());
  std::vector<cuda::Owned<cudaEvent_t>> marks;
  const auto mark = [&] {
    cudaEvent_t event = marks.emplace_back(cuda::new_event()).get();
    check(cudaEventRecordWithFlags(event, capture.stream(), cudaEventRecordExternal), "cudaEventRecord");
  };

  mark();
  for (const PreparedKernel& kernel : kernels) {
    kernel.enqueue(bases, capture.stream());
    mark();
  }
  const cuda::Owned<cudaGraph_t> graph = capture.end();
  const cuda::Owned<cudaGraphExec_t> executable = cuda::instantiate(graph.get());
  check(cudaGraphUpload(executable.get(), stream.native()), "cudaGraphUpload");
  check(cudaGraphLaunch(executable.get(), stream.native()), "cudaGraphLaunch");
  stream.synchronize();

  std::vector<double> seconds;
  for (size_t i = 0; i < kernels.size(); ++i)
    seconds.push_back(cuda::elapsed_ms(marks[i].get(), marks[i + 1].get()) / 1e3);
  return seconds;
}

double rated_bandwidth(Device gpu) {
  int kilohertz = 0;
  int bits = 0;
  check(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, gpu.index()),
        "cudaDeviceGetAttribute");
  check(cudaDeviceGetAttribute(&bits, cudaDevAttrGlobalMemoryBusWidth, gpu.index()),
        "cudaDeviceGetAttribute");
  return 2e3 * kilohertz * bits / 8;  // Two transfers in each cycle.
}

}  // namespace snug::detail
