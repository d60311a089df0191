#include <snug/bytes.h>

#include <cstdlib>
#include <mutex>

#include "backend/architecture.h"
#include "backend/backend.h"
#include "backend/gpu.h"
#include "cuda/capture.h"
#include "cuda/small_blocks.h"

namespace snug::detail {
namespace {

using cuda::check;
using cuda::DeviceScope;
using cuda::driver;
using cuda::new_event;
using cuda::warn;

/// False for a full device; throws for any other failure.
bool had_room(cudaError_t status, std::string_view call) {
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return false;
  }
  check(status, call);
  return true;
}

CUdeviceptr address(std::byte* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

bool has_attribute(cudaDeviceAttr attribute, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, index), "cudaDeviceGetAttribute");
  return value != 0;
}

/// Null on a card without memory pools, as some virtual ones are.
cudaMemPool_t new_pool(int index) {
  if (!has_attribute(cudaDevAttrMemoryPoolsSupported, index)) return nullptr;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, index};
  cudaMemPool_t pool = nullptr;
  const cudaError_t status = cudaMemPoolCreate(&pool, &properties);
  if (status == cudaErrorNotSupported) {
    cudaGetLastError();
    return nullptr;
  }
  check(status, "cudaMemPoolCreate");
  // By default a pool gives everything back at each synchronisation, which makes eager loops slow.
  uint64_t keep_all = UINT64_MAX;
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all), "cudaMemPoolSetAttribute");
  return pool;
}

/// The handles of CUDA's own default streams mean those of the current GPU. Any other knows its GPU.
std::optional<DeviceScope> scope_for(NativeStream stream, int index) {
  if (stream != nullptr && stream != cudaStreamLegacy && stream != cudaStreamPerThread) return {};
  return std::optional<DeviceScope>(std::in_place, index);
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int index) : index_(index) {
    const DeviceScope scope(index_);
    default_stream_.reset(cuda::new_lasting_stream(), [](cudaStream_t /*stream*/) {});
    streams_.push_back(default_stream_);
    pool_ = new_pool(index_);

    pages_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    pages_.location = {CU_MEM_LOCATION_TYPE_DEVICE, index_};
    // A card that cannot map memory says so again in `reserve_range`.
    const CUresult status =
        driver().cuMemGetAllocationGranularity(&page_bytes_, &pages_, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    if (status == CUDA_ERROR_NOT_SUPPORTED) {
      page_bytes_ = 2_MiB;
    } else {
      check(status, "cuMemGetAllocationGranularity");
    }

    void* fault = nullptr;
    check(cudaHostAlloc(&fault, sizeof(IndexFault), cudaHostAllocMapped | cudaHostAllocPortable),
          "cudaHostAlloc");
    fault_ = new (fault) IndexFault;
  }

  void* allocate(int64_t bytes, NativeStream stream) override {
    const bool may_be_kept = pool_ != nullptr && stream == default_stream_.get();
    void* data = may_be_kept ? small_blocks_.take(bytes) : nullptr;
    if (data != nullptr) return data;
    const DeviceScope scope(index_);
    const bool is_taken = pool_ != nullptr ? had_room(cudaMallocFromPoolAsync(&data, bytes, pool_, stream),
                                                      "cudaMallocFromPoolAsync")
                                           : had_room(cudaMalloc(&data, bytes), "cudaMalloc");
    if (is_taken && may_be_kept) small_blocks_.add(data, bytes);
    return is_taken ? data : nullptr;
  }

  void free(void* data, NativeStream stream) noexcept override {
    if (pool_ != nullptr && stream == default_stream_.get()) return small_blocks_.put(data);
    if (pool_ != nullptr) return warn(cudaFreeAsync(data, stream), "cudaFreeAsync");
    cuda::release_on(index_, [&] {
      warn(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
      warn(cudaFree(data), "cudaFree");
    });
  }

  int64_t idle_bytes() override {
    if (pool_ == nullptr) return 0;
    return pool_bytes(cudaMemPoolAttrReservedMemCurrent) - pool_bytes(cudaMemPoolAttrUsedMemCurrent) +
           small_blocks_.free_bytes();
  }

  void trim() override {
    small_blocks_.release_free();
    for (const auto& stream : live_streams()) synchronize(stream.get());
    if (pool_ != nullptr) check(cudaMemPoolTrimTo(pool_, 0), "cudaMemPoolTrimTo");
  }

  Usage usage() override {
    const DeviceScope scope(index_);
    size_t available = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&available, &total), "cudaMemGetInfo");
    return {static_cast<int64_t>(total - available), static_cast<int64_t>(total)};
  }

  void* allocate_pinned(int64_t bytes) override {
    const DeviceScope scope(index_);
    void* data = nullptr;
    return had_room(cudaHostAlloc(&data, bytes, cudaHostAllocPortable), "cudaHostAlloc") ? data : nullptr;
  }

  void free_pinned(void* data) noexcept override { warn(cudaFreeHost(data), "cudaFreeHost"); }

  std::byte* reserve_range(int64_t bytes) override {
    const DeviceScope scope(index_);
    CUdevice gpu = 0;
    int can_map = 0;
    check(driver().cuDeviceGet(&gpu, index_), "cuDeviceGet");
    check(
        driver().cuDeviceGetAttribute(&can_map, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, gpu),
        "cuDeviceGetAttribute");
    if (can_map == 0) throw CudaError("this card cannot map memory into a range of addresses");
    CUdeviceptr start = 0;
    check(driver().cuMemAddressReserve(&start, bytes, 0, 0, 0), "cuMemAddressReserve");
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver gives addresses as integers
    return reinterpret_cast<std::byte*>(start);
  }

  void release_range(std::byte* start, int64_t bytes) noexcept override {
    cuda::release_on(index_,
                     [&] { warn(driver().cuMemAddressFree(address(start), bytes), "cuMemAddressFree"); });
  }

  bool map(std::byte* start, int64_t bytes) override {
    const DeviceScope scope(index_);
    CUmemGenericAllocationHandle memory = 0;
    const CUresult created = driver().cuMemCreate(&memory, bytes, &pages_, 0);
    if (created == CUDA_ERROR_OUT_OF_MEMORY) return false;
    check(created, "cuMemCreate");
    const CUresult mapped = driver().cuMemMap(address(start), bytes, 0, memory, 0);
    warn(driver().cuMemRelease(memory), "cuMemRelease");  // The mapping keeps the memory alive.
    check(mapped, "cuMemMap");
    const CUmemAccessDesc access{pages_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    const CUresult opened = driver().cuMemSetAccess(address(start), bytes, &access, 1);
    if (opened != CUDA_SUCCESS) unmap(start, bytes);
    check(opened, "cuMemSetAccess");
    return true;
  }

  void unmap(std::byte* start, int64_t bytes) noexcept override {
    for (const auto& stream : live_streams())
      warn(cudaStreamSynchronize(stream.get()), "cudaStreamSynchronize");
    cuda::release_on(index_, [&] { warn(driver().cuMemUnmap(address(start), bytes), "cuMemUnmap"); });
  }

  int64_t page_bytes() override { return static_cast<int64_t>(page_bytes_); }

  std::shared_ptr<CUstream_st> default_stream() override { return default_stream_; }

  std::shared_ptr<CUstream_st> new_stream() override {
    const DeviceScope scope(index_);
    std::shared_ptr<CUstream_st> stream = cuda::new_stream();
    const std::lock_guard lock(mutex_);
    std::erase_if(streams_, [](const auto& known) { return known.expired(); });
    streams_.push_back(stream);
    return stream;
  }

  Event record(NativeStream stream) override {
    const DeviceScope scope(index_);
    Event event = new_event(cudaEventDisableTiming);
    check(cudaEventRecord(event.get(), stream), "cudaEventRecord");
    return event;
  }

  void wait(NativeStream stream, const Event& event) override {
    const std::optional<DeviceScope> scope = scope_for(stream, index_);
    unless_exiting(cudaStreamWaitEvent(stream, event.get()), "cudaStreamWaitEvent");
  }

  void wait_on_host(const Event& event) override {
    unless_exiting(cudaEventSynchronize(event.get()), "cudaEventSynchronize");
  }

  void synchronize(NativeStream stream) override {
    const std::optional<DeviceScope> scope = scope_for(stream, index_);
    check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
  }

  double time_ms(const std::function<void()>& work, NativeStream stream) override {
    const DeviceScope scope(index_);
    const Event start = new_event(cudaEventDefault);
    const Event stop = new_event(cudaEventDefault);
    check(cudaEventRecord(start.get(), stream), "cudaEventRecord");
    work();
    check(cudaEventRecord(stop.get(), stream), "cudaEventRecord");
    wait_on_host(stop);
    return cuda::elapsed_ms(start.get(), stop.get());
  }

  void copy(void* to, const void* from, int64_t bytes, NativeStream stream) override {
    const DeviceScope scope(index_);
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
  }

  IndexFault& index_fault() override { return *fault_; }

 private:
  // Static tensors wait for their work as they are freed, which may be after the runtime has shut down.
  static void unless_exiting(cudaError_t status, std::string_view call) {
    if (status != cudaErrorCudartUnloading) check(status, call);
  }

  int64_t pool_bytes(cudaMemPoolAttr attribute) const {
    uint64_t bytes = 0;
    check(cudaMemPoolGetAttribute(pool_, attribute, &bytes), "cudaMemPoolGetAttribute");
    return static_cast<int64_t>(bytes);
  }

  // Waiting on these stands in for cudaDeviceSynchronize, which would break another thread's capture.
  std::vector<std::shared_ptr<CUstream_st>> live_streams() {
    const std::lock_guard lock(mutex_);
    std::vector<std::shared_ptr<CUstream_st>> live;
    for (const auto& known : streams_) {
      if (auto stream = known.lock()) live.push_back(std::move(stream));
    }
    return live;
  }

  int index_;
  std::shared_ptr<CUstream_st> default_stream_;
  cudaMemPool_t pool_ = nullptr;
  cuda::SmallBlocks small_blocks_{
      [this](void* block) { warn(cudaFreeAsync(block, default_stream_.get()), "cudaFreeAsync"); }};
  CUmemAllocationProp pages_{};
  size_t page_bytes_ = 0;
  IndexFault* fault_ = nullptr;
  std::mutex mutex_;
  std::vector<std::weak_ptr<CUstream_st>> streams_;
};

}  // namespace

const GpuSurvey& survey_gpus() {
  static const auto* const survey = [] {
    auto found = std::make_unique<GpuSurvey>();
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess) {
      cudaGetLastError();
      found->why_none = status == cudaErrorInsufficientDriver ? "the NVIDIA driver is missing or too old"
                                                              : cudaGetErrorString(status);
      count = 0;
    }
    for (int index = 0; index < count; ++index) {
      cudaDeviceProp gpu{};
      check(cudaGetDeviceProperties(&gpu, index), "cudaGetDeviceProperties");
      found->gpus.push_back({gpu.name, gpu.major * 10 + gpu.minor, gpu.multiProcessorCount,
                             static_cast<int64_t>(gpu.sharedMemPerBlockOptin), gpu.l2CacheSize});
    }
    if (const char* older = std::getenv(architecture_variable); older != nullptr && *older != '\0') {
      for (GpuInfo& gpu : found->gpus) gpu = passing_for(older, gpu);
    }
    return found.release();
  }();
  return *survey;
}

void copy_to_peer(void* to, Device peer, const void* from, int64_t bytes, const Stream& stream) {
  const DeviceScope scope(stream.device());
  check(cudaMemcpyPeerAsync(to, peer.index(), from, stream.device().index(), bytes, stream.native()),
        "cudaMemcpyPeerAsync");
}

bool is_reachable_from(Device gpu, const void* address) {
  const DeviceScope scope(gpu);
  cudaPointerAttributes found{};
  check(cudaPointerGetAttributes(&found, address), "cudaPointerGetAttributes");
  return found.type == cudaMemoryTypeManaged ||
         (found.type == cudaMemoryTypeDevice && found.device == gpu.index());
}

Backend& cuda_backend(int index) {
  struct Slot {
    std::once_flag made;
    CudaBackend* backend = nullptr;
  };
  static auto* const slots = new std::vector<Slot>(survey_gpus().gpus.size());
  Slot& slot = slots->at(index);
  std::call_once(slot.made, [&] { slot.backend = new CudaBackend(index); });
  return *slot.backend;
}

}  // namespace snug::detail
