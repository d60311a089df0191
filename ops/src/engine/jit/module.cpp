#include "jit/module.h"

#include "backend/backend.h"
#include "core/lru_cache.h"
#include "jit/kernel_files.h"

namespace snug::jit {
namespace {

Loader& host_loader() {
  static Loader loader;
  return loader;
}

class FunctionLaunch final : public Launch {
 public:
  explicit FunctionLaunch(std::function<void(const Addresses&)> function) : function_(std::move(function)) {}
  void enqueue(const Addresses& at) const override { function_(at); }

 private:
  std::function<void(const Addresses&)> function_;
};

}  // namespace

std::unique_ptr<Launch> make_launch(std::function<void(const Addresses&)> enqueue) {
  return std::make_unique<FunctionLaunch>(std::move(enqueue));
}

std::span<const KernelFile> kernel_files() {
  static const std::vector<KernelFile> files = {
#include "kernel_files.inc"
  };
  return files;
}

std::shared_ptr<const Module> load(const std::string& source, const Target& target) {
  const std::string whole = "#include \"jit/kernels/prelude.cuh\"\n" + source;
  if (!target.device.is_cuda()) {
    if (!host_loader()) throw CudaError(fmt::format("a kernel cannot run on {}", target.device));
    return host_loader()(whole, target);
  }
  // Bounded, as each module takes device memory. Never destroyed, as the driver may be gone first.
  static auto* const modules = new detail::LruCache<const Module>(1024);
  return modules->get(fmt::format("{} {}\n{}", target.device, target.gpu.sm, source),
                      [&] { return load_on_gpu(whole, target); });
}

void set_host_loader(Loader loader) { host_loader() = std::move(loader); }

void* index_fault_address(const Target& target) { return &detail::backend(target.device).index_fault(); }

#if !SNUG_WITH_CUDA
std::string compile(const std::string& /*source*/, int /*sm*/, Output /*output*/) {
  throw CudaError(detail::survey_gpus().why_none);
}

std::shared_ptr<const Module> load_on_gpu(const std::string& /*source*/, const Target& /*target*/) {
  throw CudaError(detail::survey_gpus().why_none);
}
#endif

}  // namespace snug::jit
