// The backward pass of tiled attention.

#include "attention/gradients.cuh"

extern "C" __global__ void __launch_bounds__(threads) attention_d_queries(const Arguments a) {
  await_inputs();
  find_d_queries(a, Share(blockIdx.x, a.heads, a.queries, true));
}

extern "C" __global__ void __launch_bounds__(threads) attention_d_keys(const Arguments a) {
  await_inputs();
  find_d_keys(a, Share(blockIdx.x, a.key_heads, a.keys, false));
}
