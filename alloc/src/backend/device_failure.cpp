#include "backend/device_failure.h"

#include <map>
#include <mutex>

namespace snug::detail {
namespace {

struct Failures {
  std::mutex mutex;
  std::map<int, std::exception_ptr> by_gpu;
};

Failures& failures() {
  // Never destroyed, as a static tensor may still be read at exit.
  static auto* const all = new Failures;
  return *all;
}

}  // namespace

void set_device_failure(Device device, std::exception_ptr failure) {
  const std::lock_guard lock(failures().mutex);
  failures().by_gpu[device.index()] = std::move(failure);
}

void check_device_failure(Device device) {
  if (!device.is_cuda()) return;
  const std::lock_guard lock(failures().mutex);
  if (const std::exception_ptr failure = failures().by_gpu[device.index()]) std::rethrow_exception(failure);
}

}  // namespace snug::detail
