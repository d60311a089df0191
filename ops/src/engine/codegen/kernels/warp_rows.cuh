// Short rows that lie one after the other in memory, when each thread wants `Lanes` whole ones. The warp
// moves all of its rows in coalesced 16-byte words, and its threads exchange them through shared memory.
#pragma once

#include "codegen/kernels/math.cuh"

// The whole warp must call each method. A thread past the last row gets arbitrary values.
template <int Lanes, int Columns>
class WarpRows {
  static constexpr int points = Lanes * Columns;

  template <class T>
  struct Sizes {
    static constexpr int bytes = points * sizeof(T), in_word = 16 / sizeof(T);
    static constexpr int warp_words = 2 * bytes, words = (warp_words + 31) / 32;
    // A thread's own accesses, which are as wide as its share allows.
    static constexpr int piece = ((bytes | 16) & -(bytes | 16)) / sizeof(T);
    // Where an element is in shared memory. An odd number of words for each thread spreads them over the
    // banks.
    static DEVICE u32 place(u32 i) { return bytes % 32 == 0 ? i + i / points * in_word : i; }
  };

 public:
  template <class T>
  using Words = Vec<Vec<u32, 4>, Sizes<T>::words>;

  // `thread` counts through the grid, and each has `pitch` bytes of dynamic shared memory.
  DEVICE WarpRows(u64 thread, u64 rows, u32 pitch)
      : lane_(threadIdx.x % 32), shared_(threadIdx.x / 32 * 32 * pitch) {
    const u64 first_row = at_most(thread / 32 * 32 * Lanes, rows);
    first_ = first_row * Columns;
    count_ = u32(at_most(rows - first_row, 32 * Lanes)) * Columns;
  }

  // Starts the loads, so that those of several inputs overlap.
  template <class T>
  DEVICE Words<T> fetch(const T* input) const {
    Words<T> words;
    UNROLL for (int k = 0; k < Sizes<T>::words; ++k) {
      const u32 word = k * 32 + lane_;
      words[k] = load_if<4>(is_full() && word < Sizes<T>::warp_words,
                            reinterpret_cast<const u32*>(input + first_) + word * 4);
    }
    return words;
  }

  // `x[c][l]` becomes column `c` of this thread's row `l`.
  template <class T>
  DEVICE void deal(const T* input, const Words<T>& words, Vec<T, Lanes>* x) const {
    using S = Sizes<T>;
    T* shared = dynamic_shared<T>(shared_);
    __syncwarp();
    if (is_full()) {
      UNROLL for (int k = 0; k < S::words; ++k) {
        const u32 word = k * 32 + lane_;
        if (word < S::warp_words)
          ::store(reinterpret_cast<u32*>(shared + S::place(word * S::in_word)), words[k]);
      }
    } else {
      _Pragma("unroll 1") for (u32 i = lane_; i < count_; i += 32) shared[S::place(i)] = input[first_ + i];
    }
    __syncwarp();
    UNROLL for (int start = 0; start < points; start += S::piece) {
      const auto piece = load<S::piece>(shared + S::place(lane_ * points) + start);
      UNROLL for (int i = 0; i < S::piece; ++i) x[(start + i) % Columns][(start + i) / Columns] = piece[i];
    }
  }

  // The reverse of both.
  template <class T>
  DEVICE void store(T* output, const Vec<T, Lanes>* y) const {
    using S = Sizes<T>;
    T* shared = dynamic_shared<T>(shared_);
    __syncwarp();
    UNROLL for (int start = 0; start < points; start += S::piece) {
      Vec<T, S::piece> piece;
      UNROLL for (int i = 0; i < S::piece; ++i) piece[i] = y[(start + i) % Columns][(start + i) / Columns];
      ::store(shared + S::place(lane_ * points) + start, piece);
    }
    __syncwarp();
    if (is_full()) {
      UNROLL for (int k = 0; k < S::words; ++k) {
        const u32 word = k * 32 + lane_, i = word * S::in_word;
        if (word < S::warp_words) ::store(output + first_ + i, load<S::in_word>(shared + S::place(i)));
      }
    } else {
      _Pragma("unroll 1") for (u32 i = lane_; i < count_; i += 32) output[first_ + i] = shared[S::place(i)];
    }
  }

 private:
  DEVICE bool is_full() const { return count_ == 32 * points; }

  u32 lane_, shared_;
  // The warp's first element, and how many it has.
  u64 first_;
  u32 count_;
};
