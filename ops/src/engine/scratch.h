#pragma once

#include "core/storage.h"

// Contiguous tensors for values inside an op, which no trace, plan or ledger sees.

namespace snug::detail {

/// With no memory.
inline Tensor placeholder(const Shape& shape, DType dtype, Device device) {
  return {Storage::symbolic(device, checked_mul(element_count(shape), itemsize(dtype)), 0), dtype,
          Layout::contiguous(shape)};
}

/// On the CPU, for a reference.
inline Tensor host_scratch(const Shape& shape, DType dtype) {
  struct Owner {
    std::vector<std::byte> bytes;
    std::shared_ptr<Storage> storage;
  };
  const auto owner = std::make_shared<Owner>();
  owner->bytes.resize(checked_mul(element_count(shape), itemsize(dtype)));
  owner->storage = Storage::borrow(Device::cpu(), owner->bytes.data(), std::ssize(owner->bytes));
  return {{owner, owner->storage.get()}, dtype, Layout::contiguous(shape)};
}

}  // namespace snug::detail
