#pragma once

#include <snug/device.h>
#include <snug/error.h>

#include <exception>
#include <string_view>

// The driver and the libraries take device memory of their own, for code, tables and handles. They cannot use
// what our allocator keeps for reuse, and most of them report a full card as an internal error.

namespace snug::cuda {

/// Whether a library could find too little memory.
bool is_nearly_full(Device gpu);

/// For the handler of an Error. Throws it again unless a full card may be the cause, and otherwise gives the
/// allocator's idle bytes back to the driver.
void make_room_or_rethrow(Device gpu);

OutOfMemory no_room_for(std::string_view purpose, Device gpu, const std::exception& cause);

/// The result of `call`, which is made once more if it fails on a full card. Throws OutOfMemory if that does
/// not help.
template <class Call>
auto with_room(Device gpu, std::string_view purpose, Call call) {
  try {
    return call();
  } catch (const Error&) {
    make_room_or_rethrow(gpu);
  }
  try {
    return call();
  } catch (const Error& error) {
    throw no_room_for(purpose, gpu, error);
  }
}

/// The same for a call that must not be repeated. The next one has the room that could be made.
template <class Call>
void once_with_room(Device gpu, std::string_view purpose, Call call) {
  try {
    call();
  } catch (const Error& error) {
    make_room_or_rethrow(gpu);
    throw no_room_for(purpose, gpu, error);
  }
}

}  // namespace snug::cuda
