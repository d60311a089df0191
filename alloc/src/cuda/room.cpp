#include "cuda/room.h"

#include <fmt/format.h>
#include <snug/bytes.h>

#include "backend/backend.h"

namespace snug::cuda {
namespace {

/// More than a library takes at once, as when it loads its kernels.
constexpr int64_t ample_bytes = 512_MiB;

}  // namespace

bool is_nearly_full(Device gpu) {
  try {
    const detail::Backend::Usage usage = detail::backend(gpu).usage();
    return usage.total - usage.used < ample_bytes;
  } catch (const CudaError&) {
    return false;  // The context is lost, and the first error says why.
  }
}

void make_room_or_rethrow(Device gpu) {
  try {
    throw;
  } catch (const OutOfMemory&) {
    detail::backend(gpu).trim();
  } catch (const CudaError&) {
    if (!is_nearly_full(gpu)) throw;
    detail::backend(gpu).trim();
  }
}

OutOfMemory no_room_for(std::string_view purpose, Device gpu, const std::exception& cause) {
  const detail::Backend::Usage usage = detail::backend(gpu).usage();
  // All that is known of the request is that it was for more than is free.
  return {fmt::format("{}: there is no room for {}: {} of the card's {} is free ({})", gpu.str(), purpose,
                      format_bytes(usage.total - usage.used), format_bytes(usage.total), cause.what()),
          usage.total + 1, usage.total};
}

}  // namespace snug::cuda
