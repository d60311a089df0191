#pragma once

#include <snug/stream.h>

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "backend/index_fault.h"

struct CUevent_st;

namespace snug::detail {

/// A point in a stream's work. Null means that the work is known to be done.
using Event = std::shared_ptr<CUevent_st>;

/// Everything that alloc asks of a device. The rest of the module is the same for the CPU and for a GPU.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Stream-ordered memory, aligned to 256 bytes. Null if the device is full.
  virtual void* allocate(int64_t bytes, NativeStream stream) = 0;
  virtual void free(void* data, NativeStream stream) noexcept = 0;
  /// The bytes that `allocate` holds for reuse, or has lost between live blocks.
  virtual int64_t idle_bytes() = 0;
  /// Waits for the device, and gives back as many idle bytes as it can.
  virtual void trim() = 0;

  struct Usage {
    int64_t used = 0;
    int64_t total = 0;
  };
  /// By the driver's count, for all processes. Zeros where there is no driver.
  virtual Usage usage() = 0;

  /// Host memory that this device can copy from and to without blocking the host.
  virtual void* allocate_pinned(int64_t bytes) = 0;
  virtual void free_pinned(void* data) noexcept = 0;

  /// An address range with no memory behind it yet. Sizes here are multiples of page_bytes(). Throws
  /// Error if the process has no such range left, or the device cannot map memory.
  virtual std::byte* reserve_range(int64_t bytes) = 0;
  virtual void release_range(std::byte* start, int64_t bytes) noexcept = 0;
  /// False if the device is full.
  virtual bool map(std::byte* start, int64_t bytes) = 0;
  /// Undoes one whole `map`, once the device is idle.
  virtual void unmap(std::byte* start, int64_t bytes) noexcept = 0;
  virtual int64_t page_bytes() = 0;

  virtual std::shared_ptr<CUstream_st> default_stream() = 0;
  virtual std::shared_ptr<CUstream_st> new_stream() = 0;
  virtual Event record(NativeStream stream) = 0;
  virtual void wait(NativeStream stream, const Event& event) = 0;
  virtual void wait_on_host(const Event& event) = 0;
  virtual void synchronize(NativeStream stream) = 0;
  virtual double time_ms(const std::function<void()>& work, NativeStream stream) = 0;
  /// Between this device and the host or itself. Host memory that is not pinned is done with on return.
  virtual void copy(void* to, const void* from, int64_t bytes, NativeStream stream) = 0;

  /// Where this device's kernels report a bad index.
  virtual IndexFault& index_fault() = 0;
};

/// Backends are never destroyed, so that a static tensor can still free its memory at exit.
Backend& backend(Device device);

Backend& host_backend();
Backend& cuda_backend(int index);

/// The result of looking for GPUs, once per process.
struct GpuSurvey {
  std::vector<GpuInfo> gpus;
  std::string why_none;
};
const GpuSurvey& survey_gpus();

}  // namespace snug::detail
