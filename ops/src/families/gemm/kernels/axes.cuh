// The axes of a product, as gemm::Problem has them. The source defines `batch_rank` before it includes this.
#pragma once

#include "jit/kernels/prelude.cuh"

enum Role { left, right, result, bias, residual, roles };

template <class T>
using ByRole = Vec<T, roles>;

struct Axis {
  i64 size;
  i64 stride[roles];
};

// A kernel takes them as a parameter, so that it serves every size, or as a constant.
struct Axes {
  Axis all[3 + batch_rank];

  DEVICE constexpr const Axis& m() const { return all[0]; }
  DEVICE constexpr const Axis& n() const { return all[1]; }
  DEVICE constexpr const Axis& k() const { return all[2]; }

  DEVICE constexpr u64 batches() const {
    u64 count = 1;
    for (int i = 3; i < 3 + batch_rank; ++i) count *= all[i].size;
    return count;
  }

  // The offset of each operand's matrix. `Index` is an unsigned type that holds the size of the batch.
  template <class Index>
  DEVICE ByRole<i64> starts(Index batch) const {
    ByRole<i64> offsets = {};
    UNROLL for (int i = 3; i < 3 + batch_rank; ++i) {
      const Index position = i == 2 + batch_rank ? batch : batch % Index(all[i].size);
      UNROLL for (int role = 0; role < roles; ++role) offsets[role] += position * all[i].stride[role];
      batch /= Index(all[i].size);
    }
    return offsets;
  }
};
