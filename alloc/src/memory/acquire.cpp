#include "memory/acquire.h"

#include <fmt/core.h>

#include "backend/backend.h"

namespace snug::detail {
namespace {

// The driver grows a stream-ordered pool in steps of this size, so this much may be idle in any case.
constexpr int64_t pool_step_bytes = 32_MiB;

bool idle_bytes_break_budget(Device device) {
  const MemoryStats stats = device_ledger(device)->stats();
  return stats.budget != unlimited &&
         backend(device).idle_bytes() - pool_step_bytes > stats.budget - stats.live;
}

OutOfMemory refusal(Device device, int64_t bytes, std::string_view purpose) {
  const MemoryStats stats = device_ledger(device)->stats();
  const int64_t idle = backend(device).idle_bytes();
  const Backend::Usage usage = backend(device).usage();
  std::string message =
      fmt::format("{}: {} for {} does not fit: snug has {} in use and {} lost to fragmentation (budget: {})",
                  device.str(), format_bytes(bytes), purpose, format_bytes(stats.live), format_bytes(idle),
                  format_bytes(stats.budget));
  if (usage.total == 0) return {message, stats.live + bytes, std::min(stats.budget, stats.live)};

  const int64_t others = std::max<int64_t>(usage.used - stats.live - idle, 0);
  message += fmt::format("; of the card's {}, the driver, its libraries and other processes hold {}",
                         format_bytes(usage.total), format_bytes(others));
  return {message, stats.live + idle + bytes, std::min(stats.budget, usage.total - others)};
}

}  // namespace

Charge acquire(Device device, int64_t bytes, std::string_view purpose, const std::function<bool()>& take,
               const std::function<void()>& undo) {
  Charge charge(device_ledger(device), bytes, purpose);
  for (int attempt = 0; attempt < 2; ++attempt) {
    if (take()) {
      if (!idle_bytes_break_budget(device)) return charge;
      undo();
    }
    backend(device).trim();
  }
  charge.cancel();
  throw refusal(device, bytes, purpose);
}

}  // namespace snug::detail
