#include <snug/interop.h>

#include "backend/gpu.h"
#include "core/storage.h"
#include "core/tracer.h"

namespace snug {
namespace {

void require_usable(const std::byte* start, int64_t bytes, DType dtype, Device device) {
  if (start == nullptr || reinterpret_cast<uintptr_t>(start) % itemsize(dtype) != 0)
    throw Error(
        fmt::format("from_pointer: {} is not the address of an element of {}", fmt::ptr(start), dtype));
  // A kernel that met such an address would end the context, and every tensor with it.
  if (device.is_cuda() &&
      !(detail::is_reachable_from(device, start) && detail::is_reachable_from(device, start + bytes - 1))) {
    throw Error(fmt::format("from_pointer: the {} at {} are not memory of {}", format_bytes(bytes),
                            fmt::ptr(start), device));
  }
}

}  // namespace

Tensor from_pointer(void* data, const Spec& spec, Device device, PointerOptions options, CallSite /*site*/) {
  if (device.is_meta()) throw Error("from_pointer: the meta device has no memory");
  Layout layout = Layout::contiguous(spec.shape);
  if (options.strides) layout.strides = *options.strides;
  if (layout.strides.size() != spec.shape.size()) {
    throw ShapeError(fmt::format("from_pointer: the strides {} do not suit the shape {}",
                                 format_shape(layout.strides), format_shape(spec.shape)));
  }

  auto* start = static_cast<std::byte*>(data);
  int64_t bytes = 0;
  if (element_count(spec.shape) > 0) {
    // With a negative stride, the storage starts before the first element.
    layout.offset = checked_mul(layout.lowest(), -1);
    bytes = checked_mul(checked_add(layout.highest(), 1), itemsize(spec.dtype));
    if (start != nullptr) start -= layout.offset * itemsize(spec.dtype);
    require_usable(start, bytes, spec.dtype, device);
  }
  auto buffer = std::make_shared<detail::Buffer>(device, bytes,
                                                 detail::Buffer::Foreign{start, std::move(options.release)});
  return {Storage::of_buffer(device, std::move(buffer), bytes), spec.dtype, std::move(layout)};
}

void order_external_use(const Tensor& t, const Stream& stream) {
  detail::Tracer::current().require_values(t, "order_external_use");
  detail::StreamUse use(stream);
  detail::declare(use, *t.storage(), true);
  use.commit();
}

}  // namespace snug
