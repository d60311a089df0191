// What the host passes to the tiled attention kernels. Both sides include it.
#pragma once

namespace snug::attend {

// An operand of (batch, heads, rows, columns), with its strides in elements.
struct View {
  void* data;
  long long batch, head, row, column;
};

// Lengths are arguments, so that a sequence that grows needs no new kernel.
struct Arguments {
  View q, k, v, mask, out, log_total;
  View d_q, d_k, d_v, d_mask, d_out;
  // For each query, the product of `out` and `d_out`. The kernel for d_q leaves it for the other one.
  View baseline;
  long long heads, key_heads, queries, keys;
  double scale;
};

}  // namespace snug::attend
