// What the host passes to the attention kernels. Both sides include it.
#pragma once

namespace snug::attend {

// An operand of (batch, heads, rows, columns), with its strides in elements.
struct View {
  void* data;
  long long batch, head, row, column;
};

// The most tensors from which a kernel computes a mask.
constexpr int most_mask_operands = 6;

// The block map has a byte of flags for each square of so many queries and keys.
constexpr int map_cell = 64;
constexpr unsigned char shows_some = 1, changes_some = 2;

// The map is contiguous. An axis along which the mask does not vary has size 1.
struct MapShape {
  long long batch, heads, rows, columns;
  // The neighbouring cells that a warp fills.
  long long run;
};

// Lengths are arguments, so that a sequence that grows needs no new kernel.
struct Arguments {
  View q, k, v, out, log_sum_exp;
  View d_q, d_k, d_v, d_mask, d_out;
  View mask[most_mask_operands];
  // Dropout's key for each head.
  View seeds;
  // These are in the workspace.
  View block_map, notes, parts;
  // Only for the forward pass over a cache: where each sequence's first query is. Its keys end with its last
  // query. Without a causal mask, all the queries are of one token.
  View position;
  // A head of keys serves `group` heads of queries.
  long long heads, key_heads, group, queries, keys, splits;
  double scale, softcap;
  // Dropout multiplies a weight by `gain`, unless its 16 random bits are less than `dropped`.
  double gain;
  unsigned dropped;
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
