// How a kernel checks an index, and reports a bad one to the host.
#pragma once

#include "jit/kernels/types.cuh"

// Mirrors the host's IndexFault.
struct IndexFault {
  i32 op;
  i32 padding;
  i64 index;
  i64 bound;
};

// `index` counted from the front, or -1 if it is out of range. It is then reported, unless `fault` is null.
template <bool Wraps = true>
DEVICE i64 checked_index(i64 index, i64 bound, i32 op, IndexFault* fault) {
  const i64 from_front = Wraps && index < 0 ? index + bound : index;
  if (u64(from_front) < u64(bound)) return from_front;
  // The fault is in host memory, which is slow and may lack atomics, so one thread of the GPU is elected to
  // write.
  static __device__ i32 writing;
  if (fault != nullptr && atomicCAS(&writing, 0, 1) == 0) {
    volatile IndexFault* report = fault;
    if (report->op == 0) {
      report->index = index;
      report->bound = bound;
      __threadfence_system();
      report->op = op;
      __threadfence_system();
    }
    atomicExch(&writing, 0);
  }
  return -1;
}
