#include <cstring>

#include "runtime/replayer.h"

namespace snug::detail {
namespace {

class HostReplayer final : public Replayer {
 public:
  HostReplayer(const PlannedStep& step, const std::vector<PreparedKernel>& kernels)
      : plan_(step.plan), kernels_(kernels), born_at_(kernels.size()) {
    for (size_t i = 0; i < plan_.buffers.size(); ++i) {
      const PlannedBuffer& buffer = plan_.buffers[i];
      if (buffer.role == PlannedBuffer::Role::temporary && buffer.bytes > 0)
        born_at_[buffer.first].push_back(i);
    }
  }

  void replay(const Bases& bases, NativeStream stream) override {
    for (size_t position = 0; position < kernels_.size(); ++position) {
      for (const size_t i : born_at_[position]) std::memset(bases[i], 0xff, plan_.buffers[i].bytes);
      kernels_[position].enqueue(bases, stream);
    }
  }

 private:
  const Plan& plan_;
  const std::vector<PreparedKernel>& kernels_;
  std::vector<std::vector<size_t>> born_at_;
};

}  // namespace

std::unique_ptr<Replayer> host_replayer(const PlannedStep& step, const std::vector<PreparedKernel>& kernels) {
  return std::make_unique<HostReplayer>(step, kernels);
}

#if !SNUG_WITH_CUDA
std::unique_ptr<Replayer> cuda_replayer(const PlannedStep& /*step*/,
                                        const std::vector<PreparedKernel>& /*kernels*/,
                                        const Bases& /*bases*/, Device /*device*/) {
  throw CudaError("snug was built without the CUDA Toolkit");
}
#endif

}  // namespace snug::detail
