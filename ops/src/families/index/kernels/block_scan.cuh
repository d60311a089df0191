// Running sums of integers over a block's threads.
#pragma once

#include "jit/kernels/prelude.cuh"

// The sum over the threads before this one. The block must meet at a barrier between two calls.
template <int Warps, class T>
DEVICE T sum_before_thread(T value) {
  __shared__ T of_warp[Warps];
  T sum = value;
  UNROLL for (u32 gap = 1; gap < 32; gap *= 2) {
    const T other = __shfl_up_sync(~0u, sum, gap);
    if (threadIdx.x % 32 >= gap) sum += other;
  }
  if (threadIdx.x % 32 == 31) of_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  UNROLL for (u32 warp = 0; warp + 1 < Warps; ++warp) sum += warp < threadIdx.x / 32 ? of_warp[warp] : 0;
  return sum - value;
}
