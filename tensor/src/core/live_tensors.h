#pragma once

#include <snug/tensor.h>

// What an OutOfMemory says of the tensors that fill a device.

namespace snug::detail {

/// Lists the storage of a new tensor, with its shape, for as long as it lives. Returns the tensor.
Tensor note_live(Tensor t);

/// Storage::set_name, while another thread may be reporting the name.
void rename(Storage& storage, std::string name);

/// `error`, with the user's line and a table of the largest tensors on `device`.
OutOfMemory with_live_tensors(const OutOfMemory& error, Device device);

}  // namespace snug::detail
