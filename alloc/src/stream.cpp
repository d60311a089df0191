#include <snug/error.h>
#include <snug/stream.h>

#include "backend/backend.h"
#include "backend/device_failure.h"
#include "memory/stream_use.h"

namespace snug {
namespace {
thread_local const StreamScope* innermost_scope = nullptr;
}

Stream::Stream(Device device) : device_(device), native_(detail::backend(device).new_stream()) {
  if (device.is_cuda()) follow_default();
}

Stream Stream::wrap(NativeStream native, Device device) {
  if (!device.is_cuda()) throw Error("Stream::wrap: " + device.str() + " has no CUDA streams");
  Stream stream(device, {std::shared_ptr<void>(), native});
  stream.follow_default();
  return stream;
}

void Stream::follow_default() const {
  // Until now nothing was tracked, as there was one stream. Waiting for it covers all of that work.
  detail::StreamUse::track_all_buffers();
  detail::Backend& gpu = detail::backend(device_);
  gpu.wait(native(), gpu.record(gpu.default_stream().get()));
}

Stream Stream::default_for(Device device) { return {device, detail::backend(device).default_stream()}; }

Stream Stream::current(Device device) {
  for (const StreamScope* scope = innermost_scope; scope != nullptr; scope = scope->outer_) {
    if (scope->stream_.device() == device) return scope->stream_;
  }
  return default_for(device);
}

void Stream::synchronize() const {
  detail::Backend& owner = detail::backend(device_);
  owner.synchronize(native());
  detail::check_device_failure(device_);
  detail::check_index_fault(owner.index_fault());
}

StreamScope::StreamScope(Stream stream) : stream_(std::move(stream)), outer_(innermost_scope) {
  innermost_scope = this;
}

StreamScope::~StreamScope() { innermost_scope = outer_; }

void synchronize(Device device) { Stream::current(device).synchronize(); }

double time_ms(const std::function<void()>& work, Device device) {
  const Stream stream = Stream::current(device);
  const double elapsed = detail::backend(device).time_ms(work, stream.native());
  stream.synchronize();
  return elapsed;
}

}  // namespace snug
