// The sums of decode.cu on tensor cores, for up to 8 heads at the price of one. A warp takes 16 rows of the
// cache at a time, straight into its operands. The order of a sum's terms does not matter, so each lane reads
// whole pieces.
#pragma once

#include "attention/decode_parts.cuh"
#include "jit/kernels/tensor_cores.cuh"

class WarpSums {
 public:
  DEVICE WarpSums(const OldRows& old, u32 split, u32 splits)
      : old_(old), first_((threadIdx.x / 32 * splits + split) * 16), stride_(i64(splits) * warps * 16) {
    load_keys(first_);
    load_values(first_);
  }

  DEVICE void attend(const Queries& queries, f32 scale, Results& results) {
    for (; first_ < old_.count; first_ += stride_) {
      const Vec<f32, 4> scores = scores_of(queries[quad() % block_heads], scale);
      load_keys(first_ + stride_);
      add_values(weights_of(scores));
      load_values(first_ + stride_);
    }
    const f32 total = sum_over_lanes<4>(total_);
    const int warp = threadIdx.x / 32;
    if (quad() < block_heads) results[quad()][warp].peak = peak_, results[quad()][warp].total = total;
    UNROLL for (int e = 0; e < size / 4; ++e) {
      const int piece = e / 16, column = e / 2 % 8, head = 2 * member() + e % 2;
      if (head < block_heads)
        results[head][warp].sum[64 * piece + 8 * quad() + column] =
            sums_[piece][column / 2][column % 2][e % 2];
    }
  }

 private:
  static constexpr int key_pieces = size / 32, value_pieces = size / 64;

  static DEVICE int quad() { return threadIdx.x % 32 / 4; }
  static DEVICE int member() { return threadIdx.x % 4; }
  // The four rows for which a lane has the score of its quad's head, and some columns of the value.
  static DEVICE int own_row(int i) { return i / 2 * 8 + 2 * member() + i % 2; }

  DEVICE void fetch(Piece& to, const Matrix<T>& from, i64 row, int piece) const {
    const Piece words = piece_if(row < old_.count, &from(row) + piece * lanes);
    UNROLL for (int i = 0; i < 4; ++i) to[i] = words[i];
  }
  DEVICE void load_keys(i64 first) {
    UNROLL for (int e = 0; e < 2 * key_pieces; ++e)
        fetch(keys_[e / key_pieces][e % key_pieces], old_.keys, first + e / key_pieces * 8 + quad(),
              e % key_pieces * 4 + member());
  }
  DEVICE void load_values(i64 first) {
    UNROLL for (int e = 0; e < 4 * value_pieces; ++e)
        fetch(values_[e / value_pieces][e % value_pieces], old_.values, first + own_row(e / value_pieces),
              e % value_pieces * 8 + quad());
  }

  // As the left operand, a piece of the query puts two words into the upper rows and two into the lower.
  DEVICE Vec<f32, 4> scores_of(const T* query, f32 scale) const {
    f32 products[2][2][2][2] = {};
    UNROLL for (int p = 0; p < key_pieces; ++p) {
      const Piece terms = piece_if(true, query + (4 * p + member()) * lanes);
      UNROLL for (int e = 0; e < 4; ++e)
          multiply_add<T>(products[e / 2][e % 2], terms, keys_[e / 2][p][e % 2], keys_[e / 2][p][e % 2 + 2]);
    }
    Vec<f32, 4> scores;
    UNROLL for (int i = 0; i < 4; ++i) {
      const f32 product = products[i / 2][0][0][i % 2] + products[i / 2][1][1][i % 2];
      scores[i] = first_ + own_row(i) < old_.count ? product * scale : minus_infinity();
    }
    return scores;
  }

  DEVICE Vec<u32, 2> weights_of(Vec<f32, 4> scores) {
    f32 peak = fmax(fmax(scores[0], scores[1]), fmax(scores[2], scores[3]));
    UNROLL for (int mask = 1; mask < 4; mask *= 2) peak = fmax(peak, shuffle_xor(peak, mask));
    const f32 decay = raise_peak<T>(peak_, peak);
    total_ *= decay;
    UNROLL for (int i = 0; i < 4; ++i) total_ += scores[i] = exponential<T>(scores[i] - shift_for(peak_));
    UNROLL for (int i = 0; i < 2; ++i) {
      const f32 of_head = __shfl_sync(~0u, decay, 4 * (2 * member() + i));
      UNROLL for (int e = 0; e < size / 8; ++e) sums_[e / 8][e / 2 % 4][e % 2][i] *= of_head;
    }
    return {pack_halves<T>(scores[0], scores[1]), pack_halves<T>(scores[2], scores[3])};
  }

  // The values are the left operand, transposed.
  DEVICE void add_values(const Vec<u32, 2>& weights) {
    UNROLL for (int e = 0; e < 4 * value_pieces; ++e) {
      const int p = e / 4, word = e % 4;
      Vec<u32, 4> left;
      UNROLL for (int i = 0; i < 4; ++i) left[i] = __byte_perm(
          values_[i / 2 * 2][p][word], values_[i / 2 * 2 + 1][p][word], i % 2 == 0 ? 0x5410 : 0x7632);
      multiply_add<T>(sums_[p][word], left, weights[0], weights[1]);
    }
  }

  const OldRows& old_;
  i64 first_, stride_;
  Piece keys_[2][key_pieces], values_[4][value_pieces];
  f32 peak_ = minus_infinity(), total_ = 0;
  // For the lane's columns, of the heads 2 * member() and the next.
  f32 sums_[value_pieces][4][2][2] = {};
};
