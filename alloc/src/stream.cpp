#include <snug/error.h>
#include <snug/stream.h>

#include <map>

#include "backend/backend.h"
#include "backend/global.h"
#include "backend/gpu.h"
#include "memory/stream_use.h"

namespace snug {
namespace {

thread_local const StreamScope* innermost_scope = nullptr;
detail::Global<std::map<int, std::exception_ptr>> gpu_failures;

}  // namespace

void detail::set_device_failure(Device gpu, std::exception_ptr failure) {
  const auto [lock, failures] = gpu_failures.lock();
  failures[gpu.index()] = std::move(failure);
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
  if (device_.is_cuda()) {
    const auto [lock, failures] = gpu_failures.lock();
    if (const std::exception_ptr failure = failures[device_.index()]) std::rethrow_exception(failure);
  }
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
