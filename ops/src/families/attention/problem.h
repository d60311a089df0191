#pragma once

#include <snug/op.h>

#include <cmath>

namespace snug::attend {

enum class Pass : uint8_t { forward, backward };

/// What an attention op is, apart from its operands.
struct Settings {
  Pass pass = Pass::forward;
  bool causal = false;
  double scale = 1;
  bool deterministic = false;
  /// Each is 0 if there is none.
  double softcap = 0, dropout = 0;
  bool tf32 = false;

  /// Dropout zeroes the weights whose 16 random bits are less than this, and multiplies the others by `gain`.
  uint32_t dropped() const { return static_cast<uint32_t>(std::lround(dropout * 0x1p16)); }
  double gain() const { return dropped() < 1 << 16 ? 1 / (1 - dropped() * 0x1p-16) : 0; }
};

/// The operands of either pass, by their place. Each has four axes.
///
///             inputs                                              outputs
///   forward   q, k, v, [seeds], [mask]                            out, log_sum_exp
///   backward  q, k, v, out, log_sum_exp, d_out, [seeds], [mask]   d_q, d_k, d_v, [d_mask]
///
/// `log_sum_exp` is the logarithm of a query's softmax denominator, or 0 if it sees no key. It and `d_mask`
/// are of the compute dtype. `seeds` has dropout's i64 key for each head. The mask has the scores' shape.
struct Problem : Settings {
  Problem(const Settings& settings, const Operands& operands);

  int64_t batch() const { return q.shape(0); }
  int64_t heads() const { return q.shape(1); }
  int64_t key_heads() const { return k.shape(1); }
  int64_t queries() const { return q.shape(2); }
  int64_t keys() const { return k.shape(2); }
  int64_t key_size() const { return k.shape(3); }
  int64_t value_size() const { return v.shape(3); }
  DType dtype() const { return q.dtype(); }

  /// The operands whose rows are heads, all of which are of `dtype()`.
  std::vector<Tensor> matrices() const;

  Tensor q, k, v, seeds, mask, out, log_sum_exp;
  /// Only the tiled forward pass takes one, as its last input, in place of a mask: see arguments.cuh.
  Tensor position;
  Tensor d_out, d_q, d_k, d_v, d_mask;
};

/// Whether each row is contiguous, and starts and ends at a multiple of 16 bytes.
bool has_aligned_rows(const Tensor& t);

/// Op::relative_error of the forward pass, with `terms` in its two sums together.
double forward_error(DType dtype, int64_t terms, bool is_masked);

}  // namespace snug::attend
