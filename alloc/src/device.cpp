#include <fmt/format.h>
#include <snug/device.h>
#include <snug/error.h>

#include <atomic>

#include "backend/backend.h"
#include "backend/gpu.h"

namespace snug {
namespace detail {

#if !SNUG_WITH_CUDA
const GpuSurvey& survey_gpus() {
  static const GpuSurvey none{{}, "snug was built without the CUDA Toolkit"};
  return none;
}

Backend& cuda_backend(int /*index*/) { throw CudaError(survey_gpus().why_none); }

void copy_to_peer(void* /*to*/, Device /*peer*/, const void* /*from*/, int64_t /*bytes*/,
                  const Stream& /*stream*/) {
  throw CudaError(survey_gpus().why_none);
}

bool is_reachable_from(Device /*gpu*/, const void* /*address*/) { return false; }
#endif

Backend& backend(Device device) { return device.is_cuda() ? cuda_backend(device.index()) : host_backend(); }

}  // namespace detail

namespace {

// With less alignment Clang calls libatomic, which not every system has.
struct alignas(sizeof(Device)) AlignedDevice {
  Device device;
};
static_assert(std::atomic<AlignedDevice>::is_always_lock_free);

std::atomic<AlignedDevice> the_default{{Device::cpu()}};

}  // namespace

Device Device::cuda(int index) {
  if (gpu_count() == 0) throw CudaError(fmt::format("no cuda:{}: {}", index, detail::survey_gpus().why_none));
  if (index < 0 || index >= gpu_count()) {
    throw CudaError(fmt::format("no cuda:{}: this machine has {} GPU(s)", index, gpu_count()));
  }
  const GpuInfo& info = detail::survey_gpus().gpus[index];
  if (info.sm < GpuInfo{}.sm) {
    throw CudaError(
        fmt::format("cuda:{} ({}) is sm_{}, and snug needs sm_75 or later", index, info.name, info.sm));
  }
  return {Kind::cuda, index};
}

Device Device::best() {
  for (int index = 0; index < gpu_count(); ++index) {
    if (detail::survey_gpus().gpus[index].sm >= GpuInfo{}.sm) return cuda(index);
  }
  return cpu();
}

std::string Device::str() const {
  if (is_cuda()) return fmt::format("cuda:{}", index_);
  return is_cpu() ? "cpu" : "meta";
}

std::string Device::description() const {
  if (is_cuda()) return fmt::format("{} ({}, sm_{})", str(), gpu_info(*this).name, gpu_info(*this).sm);
  if (is_meta()) return "meta (shapes only)";
  if (gpu_count() > 0) return "cpu (the Eigen reference)";
  return fmt::format("cpu (the Eigen reference; no GPU: {})", detail::survey_gpus().why_none);
}

int gpu_count() { return static_cast<int>(detail::survey_gpus().gpus.size()); }

const GpuInfo& gpu_info(Device device) {
  if (!device.is_cuda()) throw Error(fmt::format("gpu_info: {} is not a GPU", device.str()));
  return detail::survey_gpus().gpus[device.index()];
}

Device default_device() { return the_default.load().device; }
void set_default_device(Device device) { the_default.store({device}); }

}  // namespace snug
