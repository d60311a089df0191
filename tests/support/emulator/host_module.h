#pragma once

#include "jit/module.h"

namespace snug::test {

/// Kernel source as host code. A kernel is compiled when it is first asked for, and cached on disk.
std::shared_ptr<const jit::Module> host_module(const std::string& source, const GpuInfo& gpu);

/// By threads and shared memory alone, as registers are not known.
int estimate_resident_blocks(const GpuInfo& gpu, int threads, int64_t shared_bytes);

}  // namespace snug::test
