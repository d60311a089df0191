#include "memory/acquire.h"

#include <fmt/format.h>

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

/// The bytes of a card that are in use but not snug's.
int64_t held_by_others(Device device, Backend::Usage usage) {
  return std::max<int64_t>(usage.used - memory_stats(device).reserved, 0);
}

/// Nothing where there is no driver.
std::string describe_others(Device device, Backend::Usage usage) {
  if (usage.total == 0) return {};
  return fmt::format("; of the card's {}, the driver, other libraries and other processes hold {}",
                     format_bytes(usage.total), format_bytes(held_by_others(device, usage)));
}

Charge charge_device(Device device, int64_t bytes, std::string_view purpose) {
  try {
    return {device_ledger(device), bytes, purpose};
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(error.what() + describe_others(device, backend(device).usage()), error.needed(),
                      error.limit());
  }
}

OutOfMemory refusal(Device device, int64_t bytes, std::string_view purpose) {
  const MemoryStats stats = device_ledger(device)->stats();
  const int64_t idle = backend(device).idle_bytes();
  const Backend::Usage usage = backend(device).usage();
  const std::string message =
      fmt::format("{}: {} for {} does not fit: snug has {} in use and {} lost to fragmentation (budget: {})",
                  device.str(), format_bytes(bytes), purpose, format_bytes(stats.live), format_bytes(idle),
                  format_bytes(stats.budget));
  if (usage.total == 0) return {message, stats.live + bytes, std::min(stats.budget, stats.live)};

  return {message + describe_others(device, usage), stats.live + idle + bytes,
          std::min(stats.budget, usage.total - held_by_others(device, usage))};
}

}  // namespace

Charge acquire(Device device, int64_t bytes, std::string_view purpose, const std::function<bool()>& take,
               const std::function<void()>& undo) {
  Charge charge = charge_device(device, bytes, purpose);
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
