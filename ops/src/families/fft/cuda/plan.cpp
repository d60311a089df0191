#include "fft/cuda/plan.h"

#include <cufftXt.h>
#include <fmt/ranges.h>

#include "core/lru_cache.h"
#include "cuda/api.h"
#include "cuda/room.h"

namespace snug::fourier {
namespace {

void check(cufftResult status, std::string_view call) {
  if (status == CUFFT_SUCCESS) return;
  const std::string message = fmt::format("{}: cuFFT error {}", call, static_cast<int>(status));
  if (status == CUFFT_ALLOC_FAILED) throw OutOfMemory(message, 1, 0);
  throw CudaError(message);
}

}  // namespace

std::shared_ptr<const CufftPlan> CufftPlan::get(Kind kind, const Shape& sizes, int64_t rows, DType real,
                                                Device device) {
  // Never destroyed, as the driver may be gone first.
  static auto* const plans = new detail::LruCache<const CufftPlan>(32);
  const auto make = [&] { return std::make_shared<const CufftPlan>(kind, sizes, rows, real, device); };
  return plans->get(fmt::format("{} {} {} {} {}", static_cast<int>(kind), sizes, rows, real, device),
                    [&] { return cuda::with_room(device, "cuFFT's kernels and tables", make); });
}

CufftPlan::Handle::Handle(Device device) : gpu(device.index()) {
  const cuda::DeviceScope scope(device);
  check(cufftCreate(&id), "cufftCreate");
}

CufftPlan::Handle::~Handle() {
  cuda::release_on(gpu, [&] {
    if (cufftDestroy(id) != CUFFT_SUCCESS) fmt::print(stderr, "snug: cufftDestroy failed\n");
  });
}

CufftPlan::CufftPlan(Kind kind, const Shape& sizes, int64_t rows, DType real, Device device)
    : kind_(kind), device_(device), handle_(device) {
  std::vector<long long> lengths;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] > 1 || axis + 1 == sizes.size()) lengths.push_back(sizes[axis]);
  }
  const cudaDataType real_type = real == f64 ? CUDA_R_64F : CUDA_R_32F;
  const cudaDataType complex_type = real == f64 ? CUDA_C_64F : CUDA_C_32F;

  const cuda::DeviceScope scope(device_);
  check(cufftSetAutoAllocation(handle_.id, 0), "cufftSetAutoAllocation");
  size_t work = 0;
  check(cufftXtMakePlanMany(handle_.id, static_cast<int>(lengths.size()), lengths.data(), nullptr, 1, 0,
                            kind == Kind::real_forward ? real_type : complex_type, nullptr, 1, 0,
                            kind == Kind::real_inverse ? real_type : complex_type, rows, &work, complex_type),
        fmt::format("planning {} transforms of {}", rows, format_shape(sizes)));
  work_bytes_ = static_cast<int64_t>(work);
}

void CufftPlan::enqueue(void* input, void* output, void* work, NativeStream stream) const {
  const bool is_forward = kind_ == Kind::forward || kind_ == Kind::real_forward;
  const cuda::DeviceScope scope(device_);
  const std::lock_guard lock(mutex_);
  check(cufftSetStream(handle_.id, stream), "cufftSetStream");
  check(cufftSetWorkArea(handle_.id, work), "cufftSetWorkArea");
  const auto transform = [&] {
    check(cufftXtExec(handle_.id, input, output, is_forward ? CUFFT_FORWARD : CUFFT_INVERSE), "cufftXtExec");
  };
  if (kind_ == Kind::real_inverse) return cuda::once_with_room(device_, "cuFFT's kernels", transform);
  cuda::with_room(device_, "cuFFT's kernels", transform);
}

}  // namespace snug::fourier
