#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "jit/module.h"
#include "support/emulator/device/runtime.h"

namespace snug::test {

using ThreadEntry = void (*)(snug_emulator::Runtime* runtime, void** arguments);

struct GridLaunch {
  std::string_view name;
  ThreadEntry run_thread;
  void** arguments;
  jit::Grid grid;
  std::span<std::byte> static_shared;
};

/// Runs the blocks in order on the calling thread. Throws CudaError if the kernel faults.
void run_grid(const GridLaunch& launch);

}  // namespace snug::test
