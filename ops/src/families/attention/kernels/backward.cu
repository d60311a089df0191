// One of the two kernels of the backward pass. The host says which, with `owns_queries`.

#include "attention/kernels/gradients.cuh"

extern "C" __global__ void __launch_bounds__(threads, resident) attention(const Arguments a) {
  await_inputs();
  if constexpr (owns_queries) {
    find_d_queries(a, Share(scheduled(blockIdx.x, gridDim.x, a.queries), a.heads, a.queries, true));
  } else {
    find_d_keys(a, Share(scheduled(blockIdx.x, gridDim.x, a.keys), a.key_heads, a.keys, false));
  }
}
