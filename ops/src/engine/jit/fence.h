#pragma once

#include "jit/module.h"

namespace snug::jit {

/// A kernel may start before those ahead of it have ended, and read what it knows that they do not write.
/// One that is queued after a fence starts only when all the work ahead of the fence is done.
class Fence {
 public:
  explicit Fence(Device gpu)
      : kernel_(load(R"(extern "C" __global__ void fence(int) { await_inputs(); })", {gpu, gpu_info(gpu)})
                    ->kernel("fence")) {}

  void enqueue(NativeStream stream) const { kernel_->launch({.threads = 1}, stream, 0); }

 private:
  std::shared_ptr<const Kernel> kernel_;
};

}  // namespace snug::jit
