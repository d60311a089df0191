// Products of matrices in shared memory, in which each warp of a block makes 16 rows of the result. They run
// on tensor cores for f16 and bf16, and for f32 on request, where the GPU has them. Elsewhere plain
// multiply-adds fill the same registers, so that a kernel is written once for every dtype and card.
#pragma once

#include "jit/kernels/tensor_cores.cuh"

constexpr int warp_rows = 16;

DEVICE int lane_id() { return threadIdx.x % 32; }

// Rows and Columns are multiples of 16.
template <class T, int Rows, int Columns>
struct alignas(16) Tile {
  // The 16 spare bytes put eight consecutive rows in different banks.
  T at[Rows][Columns + 16 / sizeof(T)];
};

// A thread's share of its warp's rows, laid out as tensor cores want it: of every 8 columns, it has the same
// two in two rows. The four threads of a quad share those rows.
template <class T, int Columns>
struct Fragment {
  static constexpr int blocks = Columns / 8;
  Wide<T> at[blocks][2][2];

  struct Unset {};
  DEVICE Fragment() : at{} {}
  DEVICE explicit Fragment(Unset) {}

  // Within the thread block's tile.
  static DEVICE int row(int half) { return threadIdx.x / 32 * warp_rows + lane_id() / 4 + 8 * half; }
  static DEVICE int column(int block, int i) { return 8 * block + 2 * (lane_id() % 4) + i; }

  // Calls visit(block, half, i) for each element.
  template <class Visit>
  static DEVICE void for_each(Visit visit) {
    UNROLL for (int block = 0; block < blocks; ++block) {
      UNROLL for (int e = 0; e < 4; ++e) visit(block, e / 2, e % 2);
    }
  }
};

template <class T>
constexpr bool on_tensor_cores = same_type<T, f16> || (same_type<T, bf16> && __CUDA_ARCH__ >= 800);

// How f32 is multiplied.
enum class F32Product {
  plain,
  // Each factor is the sum of two TF32 numbers, which hold 22 bits. An infinity gives NaN.
  three_tf32,
  tf32,
};

template <class T, F32Product Way>
constexpr bool uses_tf32 = same_type<T, f32>&& Way != F32Product::plain&& __CUDA_ARCH__ >= 800;

template <int N>
struct Tf32Parts {
  Vec<f32, N> high, low;

  DEVICE Tf32Parts(const Vec<f32, N>& x) {
    UNROLL for (int i = 0; i < N; ++i) {
      high[i] = round_to_tf32(x[i]);
      low[i] = x[i] - high[i];
    }
  }
};

template <F32Product Way>
DEVICE void multiply_add(f32 (&c)[2][2], const Tf32Parts<4>& a, const Tf32Parts<2>& b) {
  if constexpr (Way == F32Product::tf32) return multiply_add_tf32(c, a.high, b.high);
  // Tensor cores round their sums toward zero, which would bias a long one.
  f32 part[2][2] = {};
  multiply_add_tf32(part, a.low, b.high);
  multiply_add_tf32(part, a.high, b.low);
  multiply_add_tf32(part, a.high, b.high);
  UNROLL for (int e = 0; e < 4; ++e) c[e / 2][e % 2] += part[e / 2][e % 2];
}

// Columns `k` to `k + 16` of a fragment, as the left operand of tensor cores.
template <class T, int Columns>
DEVICE Vec<u32, 4> left_operand(const Fragment<T, Columns>& a, int k) {
  Vec<u32, 4> left;
  UNROLL for (int q = 0; q < 4; ++q) {
    const auto& pair = a.at[k / 8 + q / 2][q % 2];
    left[q] = pack_halves<T>(pair[0], pair[1]);
  }
  return left;
}

// The 16 rows of 32 bytes at a corner of the tile, as its top left, bottom left, top right and bottom right.
template <bool TransposeEach, class T, int Rows, int Columns>
DEVICE Vec<u32, 4> load_quarters(const Tile<T, Rows, Columns>& tile, int row, int column) {
  return load_matrices<TransposeEach>(
      &tile.at[row + lane_id() % 16][column + lane_id() / 16 * (16 / sizeof(T))]);
}

// c += a times the transpose of b.
template <F32Product Way = F32Product::plain, class T, int Rows, int Columns, int Depth>
DEVICE void add_row_products(Fragment<T, Columns>& c, const Tile<T, Rows, Depth>& a,
                             const Tile<T, Columns, Depth>& b) {
  if constexpr (on_tensor_cores<T>) {
    UNROLL for (int k = 0; k < Depth; k += 16) {
      const auto left = load_quarters<false>(a, threadIdx.x / 32 * warp_rows, k);
      UNROLL for (int n = 0; n < Columns; n += 16) {
        const auto right = load_quarters<false>(b, n, k);
        multiply_add<T>(c.at[n / 8], left, right[0], right[2]);
        multiply_add<T>(c.at[n / 8 + 1], left, right[1], right[3]);
      }
    }
  } else if constexpr (uses_tf32<T, Way>) {
    _Pragma("unroll 2") for (int k = 0; k < Depth; k += 8) {
      const Tf32Parts left = bit_cast<Vec<f32, 4>>(load_quarters<false>(a, threadIdx.x / 32 * warp_rows, k));
      UNROLL for (int n = 0; n < Columns; n += 16) {
        const auto right = bit_cast<Vec<f32, 4>>(load_quarters<false>(b, n, k));
        UNROLL for (int i = 0; i < 2; ++i)
            multiply_add<Way>(c.at[n / 8 + i], left, Vec<f32, 2>{right[i], right[i + 2]});
      }
    }
  } else {
    constexpr int lanes = 16 / sizeof(T);
    _Pragma("unroll 1") for (int k = 0; k < Depth; k += lanes) {
      const Vec<T, lanes> left[2] = {load<lanes>(&a.at[c.row(0)][k]), load<lanes>(&a.at[c.row(1)][k])};
      c.for_each([&](int block, int half, int i) {
        const auto right = load<lanes>(&b.at[c.column(block, i)][k]);
        auto& sum = c.at[block][half][i];
        UNROLL for (int j = 0; j < lanes; ++j) sum = fma(widen(left[half][j]), widen(right[j]), sum);
      });
    }
  }
}

// c += a times b. Tensor cores round `a` to T first.
template <F32Product Way = F32Product::plain, class T, int Columns, int Depth>
DEVICE void add_product(Fragment<T, Columns>& c, const Fragment<T, Depth>& a,
                        const Tile<T, Depth, Columns>& b) {
  if constexpr (on_tensor_cores<T>) {
    UNROLL for (int k = 0; k < Depth; k += 16) {
      const auto left = left_operand(a, k);
      UNROLL for (int n = 0; n < Columns; n += 16) {
        const auto right = load_quarters<true>(b, k, n);
        multiply_add<T>(c.at[n / 8], left, right[0], right[1]);
        multiply_add<T>(c.at[n / 8 + 1], left, right[2], right[3]);
      }
    }
  } else if constexpr (uses_tf32<T, Way>) {
    // The terms are taken in the order in which the threads hold `a`, so nothing is shuffled.
    UNROLL for (int block = 0; block < a.blocks; ++block) {
      const auto& own = a.at[block];
      const Tf32Parts left = Vec<f32, 4>{own[0][0], own[1][0], own[0][1], own[1][1]};
      UNROLL for (int n = 0; n < Columns; n += 8) {
        const auto right = [&](int i) { return b.at[a.column(block, i)][n + lane_id() / 4]; };
        multiply_add<Way>(c.at[n / 8], left, Vec<f32, 2>{right(0), right(1)});
      }
    }
  } else {
    // A row of `a` is spread over a quad, so each thread borrows from each member in turn.
    _Pragma("unroll 1") for (int partner = 0; partner < 4; ++partner) {
      UNROLL for (int e = 0; e < Depth / 4; ++e) {
        const Wide<T> left[2] = {shuffle_xor(a.at[e / 2][0][e % 2], partner),
                                 shuffle_xor(a.at[e / 2][1][e % 2], partner)};
        const int k = a.column(e / 2, e % 2) ^ (2 * partner);
        c.for_each([&](int block, int half, int i) {
          auto& sum = c.at[block][half][i];
          sum = fma(left[half], widen(load<2>(&b.at[k][c.column(block, 0)])[i]), sum);
        });
      }
    }
  }
}
