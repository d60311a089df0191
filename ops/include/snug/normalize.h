#pragma once

#include <snug/tensor.h>

// Each of these is one kernel, eagerly too, and computes in f32 (or f64) throughout.

namespace snug {

Tensor softmax(const Arg& t, int64_t axis = -1);
Tensor log_softmax(const Arg& t, int64_t axis = -1);

/// Normalises over the trailing axes that `weight` has, or over the last if there is neither weight nor bias.
/// Either may be left out as `{}`. The result has the dtype of `x`.
Tensor layer_norm(const Arg& x, const Tensor& weight = {}, const Tensor& bias = {}, double eps = 1e-5);
Tensor rms_norm(const Arg& x, const Tensor& weight = {}, double eps = 1e-5);

}  // namespace snug
