#pragma once

#include <snug/device.h>

#include <functional>
#include <memory>

struct CUstream_st;

namespace snug {

/// A `cudaStream_t`, without CUDA's headers. It is null on the CPU.
using NativeStream = CUstream_st*;

/// A queue of work on a device. On the CPU, work is done by the time that its call returns.
///
/// snug orders work across streams by itself: an op waits for writes to its inputs, and for reads and writes
/// of its outputs, on whichever stream they were queued. Memory is reused only when every stream is done with
/// it.
class Stream {
 public:
  /// A new stream, which starts after the work now queued on the device's default stream.
  explicit Stream(Device device);

  /// The caller's own `cudaStream_t`, which is made to wait for the work now queued on the default stream.
  /// Null is CUDA's legacy stream. It must exist for as long as work is queued through this, and not be in a
  /// capture. Throws Error if `device` is not a GPU.
  static Stream wrap(NativeStream native, Device device);

  /// The stream that all threads share unless a StreamScope says otherwise.
  static Stream default_for(Device device);
  /// The stream on which this thread's ops on `device` are queued.
  static Stream current(Device device);

  Device device() const { return device_; }
  NativeStream native() const { return native_.get(); }

  /// Waits for the queued work. Throws IndexError if a kernel has met a bad index since the last wait.
  void synchronize() const;

  friend bool operator==(const Stream&, const Stream&) = default;

 private:
  Stream(Device device, std::shared_ptr<CUstream_st> native) : device_(device), native_(std::move(native)) {}
  void follow_default() const;

  Device device_;
  std::shared_ptr<CUstream_st> native_;
};

/// Makes a stream the current one of its device, for this thread, until the end of the scope.
class StreamScope {
 public:
  explicit StreamScope(Stream stream);
  ~StreamScope();
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;

 private:
  friend class Stream;
  Stream stream_;
  const StreamScope* outer_;
};

/// Waits for the current stream of `device`.
void synchronize(Device device = default_device());

/// The milliseconds that the device spends on what `work` queues on the current stream, by CUDA events.
double time_ms(const std::function<void()>& work, Device device = default_device());

}  // namespace snug
