// A thread writes the addresses of one matrix of each operand.
#pragma once

#include "gemm/kernels/axes.cuh"

extern "C" __global__ void list_addresses(const __grid_constant__ Axes axes, ByRole<u8*> operands,
                                          ByRole<u8**> lists, ByRole<i64> item_bytes) {
  await_inputs();
  const u32 batch = blockIdx.x * blockDim.x + threadIdx.x;
  if (batch >= axes.batches()) return;
  const ByRole<i64> starts = axes.starts(batch);
  UNROLL for (int role = 0; role < roles; ++role) {
    if (item_bytes[role] != 0) lists[role][batch] = operands[role] + starts[role] * item_bytes[role];
  }
}
