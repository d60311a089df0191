#pragma once

#include <snug/io.h>

#include <string>

// How the models read a layer's tensors. A `<layer>.weight` may be i8, with a `<layer>.scale` in f32 that has
// one element for each output.

namespace example {

/// Undefined if there is none.
snug::Tensor optional_weight(const snug::TensorMap& weights, const std::string& name);

/// How a layer's weight is shaped.
enum class Rows : uint8_t { outputs, inputs };

/// `x` times the layer's weight, plus its bias if it has one, in the dtype of `x`.
snug::Tensor apply_dense(const snug::TensorMap& weights, const std::string& layer, const snug::Tensor& x,
                         Rows rows = Rows::outputs);

/// A row of the layer's weight for each id.
snug::Tensor embed(const snug::TensorMap& weights, const std::string& layer, const snug::Tensor& ids,
                   snug::DType dtype);

}  // namespace example
