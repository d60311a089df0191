#pragma once

#include <snug/device.h>

#include <exception>

namespace snug::detail {

/// Has every wait for `device` throw `failure`, until this is called again with null. It is for work that was
/// abandoned on the device, such as a collective that lost a rank, whose results must not be read.
void set_device_failure(Device device, std::exception_ptr failure);
void check_device_failure(Device device);

}  // namespace snug::detail
