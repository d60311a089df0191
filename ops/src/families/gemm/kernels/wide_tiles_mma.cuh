// The kernel of wide_tiles.cuh for any card. A block has one tile, and all its threads copy and multiply.
#pragma once

#include "gemm/kernels/wide_tiles.cuh"

static_assert(threads == 2 * tile_rows && stages >= 2);

// A tile's rounds, in order. Rows past the result are left as they were, and reach no sum that is stored.
class RoundStream {
 public:
  DEVICE RoundStream(const Weight* matrix, const T* vectors, const Product& product, const Tile& tile)
      : vectors_(u64(vectors + (tile.first_vector + threadIdx.x / 8) * vector_stride + threadIdx.x % 8 * 8)),
        weights_(
            u64(matrix + tile.first_output * row_stride + offset_of(row()) + piece() * piece_k / packing)),
        vectors_left_(product.count - tile.first_vector - threadIdx.x / 8),
        outputs_left_(product.outputs - tile.first_output - row() % tile_outputs) {}

  DEVICE void fetch(Stage& stage) {
    const bool is_wanted = first_term_ < rounds * round_k;
    UNROLL for (int down = 0; down < group; down += threads / 8) {
      if (is_wanted && down < vectors_left_) {
        copy(stage.vector_piece(threadIdx.x / 8, threadIdx.x % 8) + down * 32,
             global_pointer<T>(vectors_) + down * vector_stride, threadIdx.x % 8 * 8);
      }
    }
    UNROLL for (int down = 0; down < tile_rows; down += threads / pieces) {
      if (is_wanted && down % tile_outputs < outputs_left_) {
        copy(stage.weight_piece(row(), piece()) + down * pieces * 4,
             global_pointer<Weight>(weights_) + offset_of(down), piece() * piece_k);
      }
    }
    end_copy_batch();
    first_term_ += round_k;
    vectors_ += round_k * sizeof(T);
    weights_ += pieces * 16;
  }

 private:
  // Of the thread's first copy of weights.
  static DEVICE u32 row() { return threadIdx.x / pieces; }
  static DEVICE u32 piece() { return threadIdx.x % pieces; }
  static DEVICE i64 offset_of(u32 row) {
    return row % tile_outputs * row_stride + row / tile_outputs * part_stride;
  }

  DEVICE void copy(u32* to, const void* from, u32 k) const {
    if (k_size % (2 * round_k) == 0 || first_term_ + k < k_size) return start_copy(to, from);
    store(to, splat<4>(0u));
  }

  // Addresses that move by steps, as in strips.cuh.
  u64 vectors_, weights_;
  int vectors_left_, outputs_left_, first_term_ = 0;
};

DEVICE void add_products(Sums& sums, const LeftOperands& left, Stage& stage) {
  UNROLL for (int step = 0; step < round_k / 16; step += 2) {
    UNROLL for (int v = 0; v < group / 8; ++v) {
      const auto x =
          load_matrices<false>(stage.vector_piece(8 * v + threadIdx.x % 8, 2 * step + threadIdx.x % 32 / 8));
      UNROLL for (int i = 0; i < 2; ++i) multiply_add<T>(sums[v], left[step + i], x[2 * i], x[2 * i + 1]);
    }
  }
}

template <class Epilogue>
DEVICE void multiply(const Weight* matrix, const T* vectors, const Product& product, Epilogue epilogue) {
  Stage* const ring = dynamic_shared<Stage>();
  const Tile tile(product, blockIdx.x);
  RoundStream stream(matrix, vectors, product, tile);
  await_inputs();
  _Pragma("unroll 1") for (int round = 0; round < stages - 1; ++round) stream.fetch(ring[round]);
  ScaleStream scales(product, tile);
  Sums sums = {};
  int stage = 0;
  _Pragma("unroll 1") for (int round = 0; round < rounds; ++round) {
    await_copies<stages - 2>();
    __syncthreads();
    stream.fetch(ring[stage == 0 ? stages - 1 : stage - 1]);
    scales.advance(round);
    LeftOperands left;
    convert(left, ring[stage], scales, round);
    add_products(sums, left, ring[stage]);
    stage = stage + 1 == stages ? 0 : stage + 1;
  }
  finish_all(sums, product, tile, epilogue);
}
