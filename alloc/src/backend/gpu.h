#pragma once

#include <snug/stream.h>

#include <cstdint>
#include <exception>

// What is asked only of a GPU, and so is not in Backend.

namespace snug::detail {

/// Copies from the GPU of `stream` to another. Backend::copy cannot: a memory pool is mapped only on its own
/// GPU.
void copy_to_peer(void* to, Device peer, const void* from, int64_t bytes, const Stream& stream);

/// Whether kernels on that GPU can use the address.
bool is_reachable_from(Device gpu, const void* address);

/// Has every wait for `gpu` throw `failure`, until this is called again with null. It is for work that was
/// abandoned on the device, such as a collective that lost a rank, whose results must not be read.
void set_device_failure(Device gpu, std::exception_ptr failure);

}  // namespace snug::detail
