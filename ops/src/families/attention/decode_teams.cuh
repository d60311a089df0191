// The sums of decode.cu without tensor cores. A team of threads reads a row of the cache in 16-byte vectors,
// and keeps a running softmax of its own.
#pragma once

#include "attention/decode_parts.cuh"

constexpr int teams = threads / team;

DEVICE W element(const Piece& piece, int i) {
  if constexpr (same_type<T, bf16>) return widen_from_pair(piece[i / 2], i % 2);
  return widen(bit_cast<Vec<T, lanes>>(piece)[i]);
}

class TeamSums {
 public:
  DEVICE TeamSums(const OldRows& old, u32 split, u32 splits)
      : old_(old), first_(split * teams), stride_(i64(splits) * teams) {
    load_rows();
  }

  DEVICE void attend(const Queries& queries, W scale, Results& results) {
    Partial<lanes> partials[block_heads];
    while (first_ < old_.count) {
      // Idle threads point past the row, and load nothing.
      UNROLL for (int h = 0; h < block_heads; ++h)
          add(partials[h], piece_if(column() < size, &queries[h][0] + column()), scale);
      first_ += depth * stride_;
      if (first_ < old_.count) load_rows();
    }
    UNROLL for (int h = 0; h < block_heads; ++h) {
      UNROLL for (int mask = team; mask < 32; mask *= 2) partials[h].merge({shuffle_xor(partials[h], mask)});
      if (threadIdx.x % 32 < team && column() < size) results[h][threadIdx.x / 32].set(column(), partials[h]);
    }
  }

 private:
  static DEVICE int column() { return threadIdx.x % team * lanes; }
  DEVICE i64 row(int d) const { return first_ + threadIdx.x / team + d * stride_; }

  DEVICE void load_rows() {
    UNROLL for (int d = 0; d < depth; ++d) {
      const bool exists = row(d) < old_.count && column() < size;
      const Piece k = piece_if(exists, &old_.keys(row(d)) + column()),
                  v = piece_if(exists, &old_.values(row(d)) + column());
      UNROLL for (int i = 0; i < 4; ++i) keys_[d][i] = k[i], values_[d][i] = v[i];
    }
  }

  DEVICE void add(Partial<lanes>& partial, const Piece& query, W scale) const {
    W scores[depth];
    W peak = minus_infinity();
    UNROLL for (int d = 0; d < depth; ++d) {
      W product = 0;
      UNROLL for (int i = 0; i < lanes; ++i) product += element(query, i) * element(keys_[d], i);
      product = sum_over_lanes<team>(product);
      scores[d] = row(d) < old_.count ? product * scale : minus_infinity();
      peak = fmax(peak, scores[d]);
    }
    const W shift = partial.raise(peak);
    UNROLL for (int d = 0; d < depth; ++d) {
      const W weight = exponential<T>(scores[d] - shift);
      partial.total += weight;
      UNROLL for (int i = 0; i < lanes; ++i) partial.sum[i] += weight * element(values_[d], i);
    }
  }

  const OldRows& old_;
  i64 first_, stride_;
  Piece keys_[depth], values_[depth];
};
