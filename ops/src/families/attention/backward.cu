// The backward pass of tiled attention.

#include "attention/gradients.cuh"

// Left to itself, the compiler takes a few registers more than leave room for a third block.
constexpr int blocks_for_d_queries = on_tensor_cores<T> && same_type<Mask, void> ? 3 : 1;

extern "C" __global__ void __launch_bounds__(threads, blocks_for_d_queries)
    attention_d_queries(const Arguments a) {
  await_inputs();
  find_d_queries(a, Share(blockIdx.x, a.heads, a.queries, true));
}

extern "C" __global__ void __launch_bounds__(threads) attention_d_keys(const Arguments a) {
  await_inputs();
  find_d_keys(a, Share(blockIdx.x, a.key_heads, a.keys, false));
}
