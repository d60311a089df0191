// A matrix in i8 or q4 times many vectors of 16-bit floats, as in a prompt: what its two kernels share. The
// weights become floats only in registers, as the left operand.
//
// A tile has 64 rows for each four warps, half of them of each part if there are two. A round is 64 terms.
//
// The host defines T, Weight, k_size, parts and the five strides, as for strips.cuh, and:
//   group                the vectors of a tile: 32, 64 or 128
//   tile_rows, threads, stages
#pragma once

#include "gemm/kernels/nibbles.cuh"
#include "jit/kernels/tensor_cores.cuh"

constexpr int tile_outputs = tile_rows / parts;
constexpr int round_k = 64, packing = is_q4 ? 4 : 1, piece_k = 16 / sizeof(Weight) * packing,
              pieces = round_k / piece_k;
// Even, as two sets of registers take turns. Terms past the end are zeros.
constexpr int rounds = (k_size + 2 * round_k - 1) / (2 * round_k) * 2;

// A round's operands in shared memory, swizzled as the copy engine leaves them.
struct Stage {
  u32 vectors[group][8][4];
  u32 weights[tile_rows][pieces][4];

  DEVICE u32* vector_piece(u32 vector, u32 piece) { return vectors[vector][piece ^ vector % 8]; }
  DEVICE u32* weight_piece(u32 row, u32 piece) { return weights[row][piece ^ row * pieces / 8 % pieces]; }
};

struct Product {
  const u16* scales;
  u32 outputs, count;

  DEVICE u32 groups() const { return (count + group - 1) / group; }
};

// Tiles that read the same rows are neighbours, so that all but one find them in L2.
struct Tile {
  u32 first_vector, first_output;

  DEVICE Tile(const Product& product, u32 number)
      : first_vector(number % product.groups() * group),
        first_output(number / product.groups() * tile_outputs) {}
};

// The first of a lane's two rows, which are half a tile apart.
DEVICE u32 own_row() { return threadIdx.x / 4; }

// The scales of a lane's rows. The lanes of a quad load those of four rounds, four rounds ahead.
class ScaleStream {
 public:
  DEVICE ScaleStream(const Product& product, const Tile& tile) {
    UNROLL for (int half = 0; is_q4 && half < 2; ++half) {
      const u32 row = own_row() + half * tile_rows / 2;
      const u32 output = min(tile.first_output + row % tile_outputs, product.outputs - 1);
      rows_[half] = reinterpret_cast<const u32*>(product.scales + output * scale_row_stride +
                                                 row / tile_outputs * scale_part_stride);
    }
    fetch(0);
  }

  // Before every fourth round at least.
  DEVICE void advance(int round) {
    if (round % 4 == 0) fetch(round + 4);
  }
  DEVICE u32 pair(int round, int half) const {
    return __shfl_sync(~0u, current_[half], threadIdx.x % 32 / 4 * 4 + round % 4);
  }

 private:
  DEVICE void fetch(int first) {
    const int round = first + threadIdx.x % 4;
    UNROLL for (int half = 0; is_q4 && half < 2; ++half) {
      current_[half] = next_[half];
      next_[half] = round < k_size / round_k ? rows_[half][round] : 0;
    }
  }

  const u32* rows_[2];
  u32 current_[2], next_[2] = {};
};

// For each 16 terms of a round.
using LeftOperands = Vec<u32, 4>[round_k / 16];

DEVICE void convert(LeftOperands& left, Stage& stage, const ScaleStream& scales, int round) {
  const u32 lane = threadIdx.x % 32;
  if constexpr (is_q4) {
    const auto words = load_matrices<false>(
        stage.weight_piece(threadIdx.x / 32 * 8 + lane % 8 + lane / 16 * (tile_rows / 2), lane / 8 % 2));
    UNROLL for (int half = 0; half < 2; ++half) {
      const u32 both = scales.pair(round, half);
      UNROLL for (int piece = 0; piece < 2; ++piece) {
        const auto pairs = GroupScale<T>(both >> 16 * piece).pairs(words[2 * half + piece]);
        UNROLL for (int n = 0; n < 4; ++n) left[2 * piece + n / 2][n % 2 * 2 + half] = pairs[n];
      }
    }
  } else {
    UNROLL for (int e = 0; e < 2 * pieces; ++e) {
      const int piece = e / 2, half = e % 2;
      const u32* words = stage.weight_piece(own_row(), piece) + half * (tile_rows / 2) * pieces * 4;
      const auto pairs = bytes_as_pairs<T>(
          __byte_perm(words[lane % 4 / 2], words[lane % 4 / 2 + 2], lane % 2 == 0 ? 0x5410 : 0x7632));
      UNROLL for (int n = 0; n < 2; ++n) left[piece][2 * n + half] = pairs[n];
    }
  }
}

using Sums = f32[group / 8][2][2];

// Finishes `Count` of a thread's elements from the `First` on. All their loads come before any store, which
// the compiler could not arrange, as an output may be an input.
template <bool IsWhole, int First, int Count, class Epilogue>
DEVICE void finish(const Sums& sums, const Product& product, const Tile& tile, Epilogue epilogue) {
  if constexpr (Count > 0) {
    constexpr int halves = 2 / parts, half = First % halves, pair = First / halves / 2,
                  i = First / halves % 2;
    const int vector = int(tile.first_vector + threadIdx.x % 4 * 2) + (8 * pair + i);
    const int output = int(tile.first_output + own_row()) + half * tile_rows / 2;
    const auto store =
        IsWhole ? epilogue(vector, output)
                : epilogue(min(u32(vector), product.count - 1), min(u32(output), product.outputs - 1));
    finish<IsWhole, First + 1, Count - 1>(sums, product, tile, epilogue);
    Vec<f32, parts> totals;
    UNROLL for (int p = 0; p < parts; ++p) totals[p] = sums[pair][half + p][i] * weight_unit<T>;
    if (IsWhole || (vector < product.count && output < product.outputs)) store(totals);
  }
}

template <bool IsWhole, int First = 0, class Epilogue>
DEVICE void finish_batches(const Sums& sums, const Product& product, const Tile& tile, Epilogue epilogue) {
  constexpr int batch = 16 / parts;
  finish<IsWhole, First, batch>(sums, product, tile, epilogue);
  if constexpr (First + batch < group / 2 / parts)
    finish_batches<IsWhole, First + batch>(sums, product, tile, epilogue);
}

// `epilogue` is as for matvec.cuh. Without a branch for each, the elements of a whole tile overlap.
template <class Epilogue>
DEVICE void finish_all(const Sums& sums, const Product& product, const Tile& tile, Epilogue epilogue) {
  if (tile.first_vector + group <= product.count && tile.first_output + tile_outputs <= product.outputs)
    return finish_batches<true>(sums, product, tile, epilogue);
  finish_batches<false>(sums, product, tile, epilogue);
}
