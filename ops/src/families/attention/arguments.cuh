// What the host passes to the attention kernels. Both sides include it.
#pragma once

namespace snug::attend {

// An operand of (batch, heads, rows, columns), with its strides in elements.
struct View {
  void* data;
  long long batch, head, row, column;
};

// Lengths are arguments, so that a sequence that grows needs no new kernel.
struct Arguments {
  View q, k, v, mask, out, log_sum_exp;
  View d_q, d_k, d_v, d_mask, d_out;
  // What the kernel for d_q leaves for the other one. Two numbers for each query: the product of `out` and
  // `d_out`, and the factor that makes its weights add up to 1.
  View notes;
  // Only for the forward pass over a cache: where each sequence's first query is. Its keys end with its last
  // query.
  View position;
  long long heads, key_heads, queries, keys;
  double scale;
};

// For the kernels of cached_attention. `keys` and `values` are the caches.
struct CacheArguments {
  View q, k, v, keys, values, position, frequencies, out;
  void* workspace;
  void* fault;
  long long batch, heads, key_heads, tokens, capacity, splits;
  double scale;
};

}  // namespace snug::attend
