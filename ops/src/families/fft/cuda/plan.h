#pragma once

#include <memory>
#include <mutex>

#include "fft/transform.h"

namespace snug::fourier {

/// A cuFFT plan for dense rows, out of place and unscaled. It allocates no work area of its own. Thread-safe.
class CufftPlan {
 public:
  /// From a small cache: a plan's tables take device memory, and a program may use any number of lengths.
  static std::shared_ptr<const CufftPlan> get(Kind kind, const Shape& sizes, int64_t rows, DType real,
                                              Device device);

  CufftPlan(Kind kind, const Shape& sizes, int64_t rows, DType real, Device device);
  CufftPlan(const CufftPlan&) = delete;
  CufftPlan& operator=(const CufftPlan&) = delete;

  int64_t work_bytes() const { return work_bytes_; }
  /// A complex-to-real transform overwrites `input`.
  void enqueue(void* input, void* output, void* work, NativeStream stream) const;

 private:
  struct Handle {
    explicit Handle(Device device);
    ~Handle();
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;

    int gpu;
    int id = 0;
  };

  Kind kind_;
  Device device_;
  Handle handle_;
  int64_t work_bytes_ = 0;
  /// The stream and the work area are state of the handle.
  mutable std::mutex mutex_;
};

}  // namespace snug::fourier
