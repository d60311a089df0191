#include "memory/address_range.h"

#include <snug/bytes.h>
#include <snug/error.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>

#include "backend/backend.h"

namespace snug::detail {
namespace {

std::atomic<int64_t> reserved_bytes = 0;

/// A quarter of the 47 bits that a process has, or of what `ulimit -v` leaves it.
int64_t most_reserved_bytes() {
  constexpr rlim_t whole = rlim_t{1} << 47;
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0) limit.rlim_cur = whole;
  return static_cast<int64_t>(std::min(limit.rlim_cur, whole) / 4);
}

}  // namespace

std::shared_ptr<std::byte> reserve_addresses(Device device, int64_t bytes) {
  if (bytes > most_reserved_bytes() - reserved_bytes) return nullptr;
  Backend& owner = backend(device);
  std::byte* start = nullptr;
  try {
    start = owner.reserve_range(bytes);
  } catch (const Error&) {
    return nullptr;
  }
  reserved_bytes += bytes;
  return {start, [&owner, bytes](std::byte* range) {
            owner.release_range(range, bytes);
            reserved_bytes -= bytes;
          }};
}

}  // namespace snug::detail
