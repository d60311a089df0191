#pragma once

#include <snug/op.h>

// The normalisations and running sums as a textbook has them, in double. Each works along the last axis of
// operands of one shape.

namespace snug::reference {

void cumsum(const Tensor& in, const Tensor& out);
void cumprod(const Tensor& in, const Tensor& out);
void softmax(const Operands& host);
void log_softmax(const Operands& host);
/// The inputs are x, weight, bias and eps.
void layer_norm(const Operands& host);
/// The inputs are x, weight and eps.
void rms_norm(const Operands& host);

}  // namespace snug::reference
