// Follows cuDNN's backward pass, which takes exp(score - log_sum_exp) for a weight. That is off by the
// rounding of log_sum_exp, so this finds the gradients of a head again if its scores are large enough for
// that to show. It is rare, so a block does all of a head of keys, and the usual case costs one brief launch.

#include "attention/kernels/gradients.cuh"

// From here on a rounding of f32 is as large as one of T at 1.
constexpr W large_score = same_type<T, f16> ? 1 << 13 : 1 << 16;

extern "C" __global__ void __launch_bounds__(threads) attention(const Arguments a) {
  await_inputs();
  const i64 group = a.group;
  W largest = 0;
  for (i64 i = 0; i < group; ++i) {
    const Matrix<W> log_sum_exp(a.log_sum_exp, blockIdx.x / a.key_heads,
                                blockIdx.x % a.key_heads * group + i);
    _Pragma("unroll 8") for (i64 query = threadIdx.x; query < a.queries; query += threads) largest =
        fmax(largest, fabs(log_sum_exp(query)));
  }
  if (!__syncthreads_or(largest >= large_score)) return;

  const i64 of_queries = group * tiles_of(a.queries) * slices;
  for (i64 i = 0; i < of_queries; ++i)
    find_d_queries(a, Share(blockIdx.x * of_queries + i, a.heads, a.queries, true));
  __syncthreads();
  const i64 of_keys = tiles_of(a.keys) * slices;
  for (i64 i = 0; i < of_keys; ++i)
    find_d_keys(a, Share(blockIdx.x * of_keys + i, a.key_heads, a.keys, false));
}
