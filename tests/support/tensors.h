#pragma once

#include <snug/tensor.h>

#include <vector>

// Inputs for tests. They are made on the host without any op, so a wrong op cannot spoil them.

namespace snug::test {

/// `values` converted to `dtype`, on the default device.
Tensor tensor_of(const std::vector<double>& values, const Shape& shape, DType dtype = f32);
Tensor tensor_of(const std::vector<double>& values, DType dtype = f32);

struct Range {
  double low = -1;
  double high = 1;
};

/// A CPU tensor of uniform values. Each call gives new ones, and a test gets the same ones in every run.
/// Integers are the floors of such values, and booleans are true half of the time.
Tensor sample(const Shape& shape, DType dtype = f32, Range range = {});

/// Copies on `device` with the same strides and offsets. Those that shared storage still do.
std::vector<Tensor> mirror(const std::vector<Tensor>& tensors, Device device);

}  // namespace snug::test
