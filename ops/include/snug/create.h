#pragma once

#include <snug/tensor.h>

#include <optional>

namespace snug {

/// Without a dtype it is that of the number: boolean, i64, f32 or c64.
Tensor full(const Shape& shape, Scalar value, std::optional<DType> dtype = {},
            Device device = default_device(), CallSite = {});
Tensor full(const Shape& shape, Scalar value, Device device, CallSite = {});
Tensor zeros(const Shape& shape, DType dtype = f32, Device device = default_device(), CallSite = {});
Tensor zeros(const Shape& shape, Device device, CallSite = {});
Tensor ones(const Shape& shape, DType dtype = f32, Device device = default_device(), CallSite = {});
Tensor ones(const Shape& shape, Device device, CallSite = {});

/// Contiguous, with the shape, dtype and device of `t`.
Tensor full_like(const Arg& t, Scalar value);
Tensor zeros_like(const Arg& t);
Tensor ones_like(const Arg& t);

/// 0, 1, ..., n - 1.
Tensor arange(int64_t n, DType dtype = i64, Device device = default_device(), CallSite = {});
Tensor arange(int64_t n, Device device, CallSite = {});
/// From `start` up to, but without, `stop`. Without a dtype it is i64 for integers, and otherwise f32.
Tensor arange(Scalar start, Scalar stop, Scalar step = 1, std::optional<DType> dtype = {},
              Device device = default_device(), CallSite = {});

}  // namespace snug
