#include "core/host_memory.h"

#include <snug/bytes.h>
#include <unistd.h>

#include <new>
#include <stdexcept>

namespace snug::detail {
namespace {

int64_t physical_bytes() {
  static const int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return bytes;
}

[[noreturn]] void throw_no_scratch(const Op& op) {
  // The heap does not say how much was asked for.
  throw OutOfMemory(fmt::format("{} at {}: the host has no room for its scratch memory", op.name(),
                                SourceLine::last_call().str()),
                    physical_bytes() + 1, physical_bytes());
}

}  // namespace

void require_host_memory(int64_t count, int64_t bytes, std::string_view purpose) {
  if (count <= physical_bytes() / bytes) return;
  throw OutOfMemory(fmt::format("{} at {}: {} times {} bytes do not fit in the host's {}", purpose,
                                SourceLine::last_call().str(), count, bytes, format_bytes(physical_bytes())),
                    count > unlimited / bytes ? unlimited : count * bytes, physical_bytes());
}

void run_reference(const Op& op, const Operands& host) {
  try {
    op.reference(host);
  } catch (const std::bad_alloc&) {
    throw_no_scratch(op);
  } catch (const std::length_error&) {
    throw_no_scratch(op);
  }
}

}  // namespace snug::detail
