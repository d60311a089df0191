#include <snug/report.h>

#include "runtime/executable.h"

namespace snug {

Profile profile(const AnyGraph& graph, const std::vector<Tensor>& inputs) {
  detail::Executable& step = graph.executable();
  const Device device = step.device();
  Profile result{.plan = graph.plan(), .device = device.is_cuda() ? device.description() : device.str()};
  step.run(inputs, [&](const detail::Bases& bases, NativeStream stream) {
#if SNUG_WITH_CUDA
    if (device.is_cuda()) {
      result.seconds = detail::time_on_gpu(step.kernels(), bases, Stream::current(device));
      const detail::Ceilings rated = detail::rated_ceilings(device);
      result.peak_bandwidth = rated.bandwidth;
      for (const Node& node : step.planned().ir.nodes)
        result.roofline_seconds.push_back(detail::roofline_seconds(node, rated));
      return;
    }
#endif
    for (const detail::PreparedKernel& kernel : step.kernels())
      result.seconds.push_back(time_ms([&] { kernel.enqueue(bases, stream); }, device) / 1e3);
  });
  return result;
}

}  // namespace snug
