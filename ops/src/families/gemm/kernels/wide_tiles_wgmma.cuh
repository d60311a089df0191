// The kernel of wide_tiles.cuh for sm_90. A block stays on its multiprocessor. Its last warp streams both
// operands with the copy engine, and runs ahead into the next tile while the others finish theirs. The
// vectors go from shared memory straight to the tensor cores, and a round's products run while the next
// round's weights are converted.
#pragma once

#include "gemm/kernels/hopper.cuh"
#include "gemm/kernels/ring.cuh"
#include "gemm/kernels/wide_tiles.cuh"
#include "jit/kernels/warpgroup.cuh"

constexpr int multipliers = tile_rows / 16;
static_assert(threads == 32 * (multipliers + 1) && sizeof(Stage) % 1024 == 0);

struct Shared {
  Stage ring[stages];
  Barrier loaded[stages], multiplied[stages];
};

DEVICE void load_tile(Shared& shared, RingPosition<stages>& at, const TensorMap& matrix,
                      const TensorMap& vectors, const Tile& tile) {
  _Pragma("unroll 1") for (int round = 0; round < rounds; ++round, at.advance()) {
    shared.multiplied[at.stage].wait(at.parity ^ 1);
    if (!is_elected()) continue;
    Stage& stage = shared.ring[at.stage];
    Barrier& loaded = shared.loaded[at.stage];
    loaded.arrive_expecting(sizeof stage);
    start_box<1>(stage.vectors, vectors, round * round_k, tile.first_vector, 0, loaded);
    UNROLL for (int part = 0; part < parts; ++part) start_box<1>(
        stage.weights[part * tile_outputs], matrix, round * pieces * 8, tile.first_output, part, loaded);
  }
}

DEVICE void settle(Sums& sums) {
  await_products();
  UNROLL for (int e = 0; e < group / 2; ++e) pin(sums[e / 4][e / 2 % 2][e % 2]);
}

DEVICE void sum_tile(Sums& sums, Shared& shared, RingPosition<stages>& at, ScaleStream scales) {
  const auto release = [&](u32 stage) {
    if (threadIdx.x % 32 == 0) shared.multiplied[stage].arrive();
  };
  settle(sums);
  LeftOperands left[2];
  u32 previous = 0;
  _Pragma("unroll 1") for (int round = 0; round < rounds; round += 2) {
    scales.advance(round);
    UNROLL for (int turn = 0; turn < 2; ++turn, at.advance()) {
      shared.loaded[at.stage].wait(at.parity);
      convert(left[turn], shared.ring[at.stage], scales, round + turn);
      UNROLL for (int e = 0; e < 16; ++e) pin(left[turn][e / 4][e % 4]);
      begin_products();
      UNROLL for (int step = 0; step < round_k / 16; ++step) start_row_product<T, group>(
          &sums[0][0][0], left[turn][step], {shared_start() + at.stage * u32(sizeof(Stage)), u32(32 * step)});
      commit_products();
      await_products<1>();
      if (round + turn > 0) release(previous);
      previous = at.stage;
    }
  }
  settle(sums);
  release(previous);
}

template <class Epilogue>
DEVICE void multiply(const TensorMap& matrix, const TensorMap& vectors, const Product& product,
                     Epilogue epilogue) {
  Shared& shared = *swizzled_shared<Shared>();
  if (threadIdx.x < stages) {
    shared.loaded[threadIdx.x].init(1);
    shared.multiplied[threadIdx.x].init(multipliers);
  }
  publish_barriers();
  await_inputs();

  // From a shuffle, which tells the compiler that it is the same in all lanes.
  const bool loads = __shfl_sync(~0u, threadIdx.x / 32, 0) == multipliers;
  const u32 tiles = product.groups() * ((product.outputs + tile_outputs - 1) / tile_outputs);
  RingPosition<stages> at;
  _Pragma("unroll 1") for (u32 number = blockIdx.x; number < tiles; number += gridDim.x) {
    const Tile tile(product, number);
    if (loads) {
      load_tile(shared, at, matrix, vectors, tile);
    } else {
      Sums sums = {};
      sum_tile(sums, shared, at, ScaleStream(product, tile));
      finish_all(sums, product, tile, epilogue);
    }
  }
}
