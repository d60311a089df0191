// What decode.cu shares with both kinds of its sums.
#pragma once

#include "attention/new_tokens.cuh"
#include "jit/kernels/softmax_math.cuh"

constexpr int size = key_size, warps = threads / 32;
constexpr int lanes = 16 / sizeof(T);
// 16 bytes of a row, kept as words: as elements, each would take a register.
using Piece = Vec<u32, 4>;

DEVICE Piece piece_if(bool condition, const T* from) {
  return load_if<4>(condition, reinterpret_cast<const u32*>(from));
}

// Some columns of a softmax-weighted sum over some of the keys.
template <int Columns>
struct Partial {
  W peak = minus_infinity(), total = 0;
  Vec<W, Columns> sum{};

  // Scales what it has to a peak of at least `other`, and returns what to subtract from a score.
  DEVICE W raise(W other) {
    const W decay = raise_peak<T>(peak, other);
    total *= decay;
    UNROLL for (int i = 0; i < Columns; ++i) sum[i] *= decay;
    return shift_for(peak);
  }

  // With the peak of all found first, no exponential waits for another.
  template <int Count>
  DEVICE void merge(const Partial (&others)[Count]) {
    W highest = others[0].peak;
    UNROLL for (const Partial& other : others) highest = fmax(highest, other.peak);
    const W shift = raise(highest);
    UNROLL for (const Partial& other : others) {
      const W weight = exponential<T>(other.peak - shift);
      total += weight * other.total;
      UNROLL for (int i = 0; i < Columns; ++i) sum[i] += weight * other.sum[i];
    }
  }

  DEVICE T result() const { return cast<T>(total == 0 ? 0 : sum[0] / total); }
};

// A whole row of one, in memory.
struct Stored {
  W peak, total, sum[size];

  DEVICE Partial<1> column(int i) const { return {peak, total, {sum[i]}}; }

  template <int Columns>
  DEVICE void set(int first, const Partial<Columns>& part) {
    if (first == 0) peak = part.peak, total = part.total;
    UNROLL for (int i = 0; i < Columns; ++i) sum[first + i] = part.sum[i];
  }
};

using Queries = T[block_heads][size];
// One for each warp, and one for the new token.
using Results = Stored[block_heads][warps + 1];

// The rows that were in the cache before.
struct OldRows {
  Matrix<T> keys, values;
  i64 count;
};
