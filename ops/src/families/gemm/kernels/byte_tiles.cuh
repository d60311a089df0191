// An i8 matrix times many vectors of 16-bit floats, on tensor cores. A block streams a tile of each through
// shared memory, and the bytes become floats only in registers.
//
// A warp has 16 rows: 8 of each part if there are two. `splits` warps share their terms, in chunks of 64. A
// lane takes 16 consecutive terms of a chunk from both operands, as the order of a sum's terms does not
// matter.
//
// The host defines T, k_size, parts and the three strides, as for matvec.cuh, and:
//   group                  the vectors of a block: a multiple of 8
//   threads, splits, stages
//   depth                  the chunks that a warp takes from one stage
#pragma once

#include "gemm/kernels/bytes.cuh"
#include "jit/kernels/tensor_cores.cuh"

constexpr int chunk = 64, stage_k = splits * depth * chunk;
constexpr int rounds = (k_size + stage_k - 1) / stage_k;
constexpr int block_rows = threads / 32 / splits * 16, block_outputs = block_rows / parts;

struct RowOffset {
  bool exists;
  i64 elements;
};

// Rows of 16-byte pieces. Odd rows flip the bit `Flip` of a piece's number, so that the two rows of a quarter
// of a warp meet different banks.
template <class Element, int Rows, int Flip>
struct StagedRows {
  static constexpr int lanes = 16 / sizeof(Element), pieces = stage_k / lanes;
  u32 words[Rows][pieces][4];

  DEVICE u32* at(u32 row, u32 k) { return words[row][k / lanes ^ row % 2 * Flip]; }

  // Row `i` is at `offset_of(i)` from `first`.
  template <class OffsetOf>
  DEVICE void fetch(const Element* first, int round, OffsetOf offset_of) {
    UNROLL for (int start = 0; start < Rows * pieces; start += threads) {
      const u32 row = (start + threadIdx.x) / pieces, k = (start + threadIdx.x) % pieces * lanes;
      if (row < Rows && offset_of(row).exists && round * stage_k + k < k_size)
        start_copy(at(row, k), first + offset_of(row).elements + round * stage_k + k);
    }
  }
};

struct Stage {
  StagedRows<i8, block_rows, 4> matrix;
  StagedRows<T, group, 1> vectors;
};

using Sums = f32[group / 8][2][2];

// `row` is the first of the lane's two, which are half a block apart.
DEVICE void add_chunk(Sums& sums, Stage& stage, u32 row, u32 k, bool is_inside) {
  const auto upper = load_if<4>(is_inside, stage.matrix.at(row, k));
  const auto lower = load_if<4>(is_inside, stage.matrix.at(row + block_rows / 2, k));
  UNROLL for (int half = 0; half < 2; ++half) {
    Vec<u32, 4> weights[2];
    UNROLL for (int i = 0; i < 2; ++i) {
      const auto above = bytes_as_pairs<T>(upper[2 * half + i]),
                 below = bytes_as_pairs<T>(lower[2 * half + i]);
      weights[i] = {above[0], below[0], above[1], below[1]};
    }
    UNROLL for (int v = 0; v < group / 8; ++v) {
      const auto x = load_if<4>(is_inside, stage.vectors.at(8 * v + threadIdx.x % 32 / 4, k + 8 * half));
      UNROLL for (int i = 0; i < 2; ++i) multiply_add<T>(sums[v], weights[i], x[2 * i], x[2 * i + 1]);
    }
  }
}

// `epilogue` is as for matvec.cuh. Blocks that read the same rows are neighbours, so that all but one find
// them in L2.
template <class Epilogue>
DEVICE void multiply(const i8* matrix, const T* vectors, u32 outputs, u32 count, Epilogue epilogue) {
  const u32 groups = (count + group - 1) / group;
  const u32 first_vector = blockIdx.x % groups * group, first_output = blockIdx.x / groups * block_outputs;
  Stage* ring = dynamic_shared<Stage>();
  const auto fetch = [&](int round) {
    if (round < rounds) {
      ring[round % stages].matrix.fetch(matrix, round, [&](u32 row) {
        const u32 output = first_output + row % block_outputs;
        return RowOffset{output < outputs, output * row_stride + row / block_outputs * part_stride};
      });
      ring[round % stages].vectors.fetch(vectors, round, [&](u32 row) {
        return RowOffset{first_vector + row < count, (first_vector + row) * vector_stride};
      });
    }
    end_copy_batch();
  };

  await_inputs();
  _Pragma("unroll 1") for (int round = 0; round < stages - 1; ++round) fetch(round);
  const u32 split = threadIdx.x / 32 % splits, row = threadIdx.x / 32 / splits * 8 + threadIdx.x % 32 / 4;
  Sums sums = {};
  _Pragma("unroll 1") for (int round = 0; round < rounds; ++round) {
    await_copies<stages - 2>();
    __syncthreads();
    fetch(round + stages - 1);
    UNROLL for (int d = 0; d < depth; ++d) {
      const u32 k = (split * depth + d) * chunk + threadIdx.x % 4 * 16;
      add_chunk(sums, ring[round % stages], row, k, k_size % stage_k == 0 || round * stage_k + k < k_size);
    }
  }

  // The sums take the ring's place, with rows padded against bank conflicts.
  auto* of_splits = dynamic_shared<f32[group][block_rows + 4]>();
  __syncthreads();
  UNROLL for (int e = 0; e < group / 2; ++e) {
    of_splits[split][e / 4 * 8 + threadIdx.x % 4 * 2 + e % 2][row + e / 2 % 2 * block_rows / 2] =
        sums[e / 4][e / 2 % 2][e % 2] * byte_unit<T>;
  }
  __syncthreads();
  _Pragma("unroll 4") for (u32 i = threadIdx.x; i < group * block_outputs; i += threads) {
    const u32 vector = i / block_outputs, output = i % block_outputs;
    if (first_vector + vector >= count || first_output + output >= outputs) continue;
    Vec<f32, parts> totals{};
    UNROLL for (int s = 0; s < splits; ++s) {
      UNROLL for (int p = 0; p < parts; ++p) totals[p] += of_splits[s][vector][p * block_outputs + output];
    }
    epilogue(first_vector + vector, first_output + output)(totals);
  }
}
