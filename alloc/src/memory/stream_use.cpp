#include "memory/stream_use.h"

#include <atomic>

namespace snug::detail {
namespace {
std::atomic<bool> tracking_all = false;
}

void Hazards::wait(const Stream& stream, bool to_write) {
  const std::lock_guard lock(mutex_);
  for (const Mark& mark : marks_) {
    if (mark.stream == stream || !(to_write || mark.is_write)) continue;
    if (stream.device().is_cuda()) {
      backend(stream.device()).wait(stream.native(), mark.event);
    } else {
      backend(mark.stream.device()).wait_on_host(mark.event);
    }
  }
}

void Hazards::drain(Device device) {
  wait(Stream::default_for(Device::cpu()), true);
  if (!device.is_cuda()) return;
  // Work on the default stream left no mark while it was the only stream.
  Backend& gpu = backend(device);
  gpu.wait_on_host(gpu.record(gpu.default_stream().get()));
}

void StreamUse::track_all_buffers() { tracking_all = true; }

void StreamUse::add(Hazards& memory, bool is_write) {
  if (!tracking_all && !memory.pinned_) return;
  memory.wait(stream_, is_write);
  if (stream_.device().is_cuda()) touched_.emplace_back(&memory, is_write);
}

void StreamUse::commit() {
  if (touched_.empty()) return;
  const Event done = backend(stream_.device()).record(stream_.native());
  for (const std::pair<Hazards*, bool>& touch : touched_) {
    const bool is_write = touch.second;
    const std::lock_guard lock(touch.first->mutex_);
    std::erase_if(touch.first->marks_, [&](const Hazards::Mark& mark) {
      return is_write || (mark.stream == stream_ && !mark.is_write);
    });
    touch.first->marks_.push_back({stream_, done, is_write});
  }
  touched_.clear();
}

}  // namespace snug::detail
