#include "backend/architecture.h"

#include <fmt/format.h>
#include <snug/bytes.h>
#include <snug/error.h>

#include <array>

namespace snug::detail {

GpuInfo passing_for(std::string_view architecture, GpuInfo gpu) {
  constexpr std::array<std::pair<int, int64_t>, 5> shared_memory_limits = {
      {{75, 64_KiB}, {80, 163_KiB}, {86, 99_KiB}, {89, 99_KiB}, {90, 227_KiB}}};
  for (const auto& [sm, shared_memory] : shared_memory_limits) {
    if (architecture != fmt::format("sm_{}", sm)) continue;
    if (sm > gpu.sm || shared_memory > gpu.shared_memory_per_block) {
      throw Error(fmt::format("{}: {} is sm_{} with {} of shared memory, and cannot run the kernels of {}",
                              architecture_variable, gpu.name, gpu.sm,
                              format_bytes(gpu.shared_memory_per_block), architecture));
    }
    if (sm != gpu.sm) gpu.name += fmt::format(" as {}", architecture);
    gpu.sm = sm;
    gpu.shared_memory_per_block = shared_memory;
    return gpu;
  }
  throw Error(fmt::format("{} is '{}', and must be sm_75, sm_80, sm_86, sm_89 or sm_90",
                          architecture_variable, architecture));
}

}  // namespace snug::detail
