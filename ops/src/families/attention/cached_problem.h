#pragma once

#include <snug/op.h>

namespace snug::attend {

/// The operands of cached_attention, by their place. Each has four axes.
///
///   inputs    q, k, v, keys, values, position, [frequencies]
///   outputs   out, keys, values
///
/// `position` is i64 and (batch, 1, 1, 1). `frequencies` is (1, 1, 1, size / 2), of the compute dtype.
struct CachedProblem {
  CachedProblem(double given_scale, const Operands& operands)
      : scale(given_scale),
        q(operands.inputs[0]),
        k(operands.inputs[1]),
        v(operands.inputs[2]),
        keys(operands.outputs[1]),
        values(operands.outputs[2]),
        position(operands.inputs[5]),
        frequencies(operands.inputs.size() > 6 ? operands.inputs[6] : Tensor()),
        out(operands.outputs[0]) {}

  int64_t batch() const { return q.shape(0); }
  int64_t heads() const { return q.shape(1); }
  int64_t key_heads() const { return k.shape(1); }
  int64_t tokens() const { return q.shape(2); }
  int64_t capacity() const { return keys.shape(2); }
  DType dtype() const { return q.dtype(); }

  double scale;
  Tensor q, k, v, keys, values, position, frequencies, out;
};

}  // namespace snug::attend
