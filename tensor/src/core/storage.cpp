#include "core/storage.h"

#include "core/host_convert.h"
#include "core/live_tensors.h"

namespace snug {

std::shared_ptr<Storage> Storage::allocate(Device device, int64_t bytes) {
  if (device.is_meta()) return symbolic(device, bytes, 0);
  try {
    return of_buffer(device, std::make_shared<detail::Buffer>(device, bytes, "a tensor"), bytes);
  } catch (const OutOfMemory& error) {
    throw detail::with_live_tensors(error, device);
  }
}

std::shared_ptr<Storage> Storage::of_buffer(Device device, std::shared_ptr<detail::Buffer> buffer,
                                            int64_t bytes) {
  std::shared_ptr<Storage> storage = borrow(device, buffer->data(), bytes);
  storage->buffer_ = std::move(buffer);
  return storage;
}

std::shared_ptr<Storage> Storage::borrow(Device device, void* data, int64_t bytes) {
  auto storage = std::make_shared<Storage>(Kind::memory, device, bytes);
  storage->data_ = static_cast<std::byte*>(data);
  const auto bits = reinterpret_cast<intptr_t>(data) | detail::allocation_alignment;
  storage->alignment_ = bits & -bits;
  return storage;
}

std::shared_ptr<Storage> Storage::symbolic(Device device, int64_t bytes, uint64_t trace, int64_t alignment) {
  auto storage = std::make_shared<Storage>(Kind::symbolic, device, bytes);
  storage->trace_ = trace;
  storage->alignment_ = alignment;
  return storage;
}

Tensor Storage::immediate(Scalar value, DType dtype, Device device) {
  auto storage = std::make_shared<Storage>(Kind::immediate, device, itemsize(dtype));
  storage->data_ = storage->value_.data();
  detail::store_scalar(storage->data_, dtype, value);
  return {std::move(storage), dtype, {}};
}

Tensor Storage::iota(const Shape& shape, Device device) {
  const int64_t bytes = checked_mul(element_count(shape), itemsize(i64));
  return {std::make_shared<Storage>(Kind::iota, device, bytes), i64, Layout::contiguous(shape)};
}

namespace detail {

void declare(StreamUse& use, const Storage& storage, bool is_write) {
  if (storage.buffer() == nullptr) return;
  if (is_write) {
    use.write(storage.buffer()->hazards());
  } else {
    use.read(storage.buffer()->hazards());
  }
}

bool covers_storage(const Tensor& t) {
  const Tensor distinct = unbroadcast(t);
  return distinct.nbytes() == t.storage()->bytes() && !distinct.layout().overlaps_itself();
}

Tensor unbroadcast(const Tensor& t) {
  Layout layout = t.layout();
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.strides[axis] == 0) layout.shape[axis] = std::min<int64_t>(layout.shape[axis], 1);
  }
  return layout.shape == t.shape() ? t : t.with_layout(std::move(layout));
}

}  // namespace detail
}  // namespace snug
