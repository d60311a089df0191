// A product of 16-bit floats on sm_90, whose epilogue runs while the tensor cores work on the next tile.
//
// A block stays on its multiprocessor and computes tiles of 128 x 256. Its warps have three roles:
//
//   - The loader streams boxes of both operands into a ring of stages, with the copy engine.
//   - Two warpgroups of multipliers each sum 64 rows of the tile, and round them into shared memory.
//   - The finishers read those as an elementwise kernel reads a tensor, and run the epilogue.
//
// So the epilogue needs none of the multipliers' registers, and its loads and stores are whole cache lines.
// The blocks of a cluster have neighbouring tiles, and each loads half of the operand that they share.
//
// Before it includes this file, the source defines the constants that are not defined here: see
// pipelined_source.cpp.
#pragma once

#include "gemm/kernels/hopper.cuh"
#include "gemm/kernels/ring.cuh"
#include "gemm/kernels/streaming.cuh"
#include "gemm/kernels/tile_order.cuh"

constexpr int side = 64;  // Of a box.
constexpr int row_boxes = 2, column_boxes = 4, stages = 3;
// A tile has columns of each slice of the result, so that one thread gets the same column of all.
constexpr int slice_boxes = column_boxes / slices;
constexpr int cluster = cluster_rows * cluster_columns;
constexpr int multipliers = 4 * row_boxes;
static_assert(finishers == 3 || finishers == 4);
constexpr int threads = (multipliers + finishers + 4) / 4 * 128;
// With more than three warpgroups, they must trade registers, and the assembler refuses the widest product.
constexpr bool is_crowded = threads > 384;

struct Box {
  u8 bytes[side * 128];

  // A 16-byte word of a row.
  DEVICE T* word(int row, int i) { return reinterpret_cast<T*>(bytes + row * 128 + (i ^ row % 8) * 16); }
};

struct Shared {
  struct {
    Box left[row_boxes], right[column_boxes];
  } ring[stages];
  Box results[row_boxes][column_boxes];
  uint4 queues[finishers][queue_slots][32];
  Barrier loaded[stages], multiplied[stages];
  Barrier rounded[row_boxes], finished[row_boxes];
};

struct Tile {
  // The matrix of the operands and of the result, and where the rows that belong to it end.
  u32 batch, result_batch, row, column, end_row;
};

// The tiles of a block. They are every so many of a plain product's, or those that grouped_list.cuh lists.
struct TileWalk {
  const Shape& shape;
  u32 index = blockIdx.x / cluster;
  ListedTile listed = {};
  // A word of the next entry for each lane, read a tile ahead. If all lanes read the same, the compiler would
  // move it to a uniform register at once, and wait for it.
  u32 upcoming = 0;

  DEVICE void prefetch(u32 entry) {
    upcoming = reinterpret_cast<const u32*>(shape.list + entry)[threadIdx.x % 8];
  }

  DEVICE explicit TileWalk(const Shape& given) : shape(given) {
    if constexpr (ragged == Ragged::none) return;
    prefetch(index);
    advance();
  }

  DEVICE bool has_tile() const { return ragged == Ragged::none ? index < shape.tiles() : listed.end_row > 0; }
  DEVICE void advance() {
    if constexpr (ragged == Ragged::none) {
      index += gridDim.x / cluster;
    } else {
      Vec<u32, 8> words;
      UNROLL for (int i = 0; i < 8; ++i) words[i] = __shfl_sync(~0u, upcoming, i);
      listed = bit_cast<ListedTile>(words);
      prefetch(listed.next);
    }
  }

  // An empty sum takes one step, over boxes of zeros.
  DEVICE u32 terms() const { return ragged == Ragged::none ? shape.terms : max(listed.terms, 1u); }

  DEVICE Tile tile() const {
    const u32 rank = blockIdx.x % cluster;
    const u32 own_row = rank % cluster_rows * (row_boxes * side),
              own_column = rank % cluster_columns * (slice_boxes * side);
    if constexpr (ragged != Ragged::none) {
      return {listed.group, ragged == Ragged::terms ? listed.group : 0, listed.row + own_row,
              listed.column + own_column, listed.end_row};
    }
    const u32 of_matrix = shape.row_tiles * shape.column_tiles, batch = index / of_matrix;
    const TilePlace place =
        place_of_tile<cluster_rows>(index % of_matrix, shape.row_tiles, shape.column_tiles);
    return {batch, batch, place.row * (cluster_rows * row_boxes * side) + own_row,
            place.column * (cluster_columns * slice_boxes * side) + own_column,
            batch < shape.batches ? shape.rows : 0};
  }

  // The coordinate of the boxes that have the terms from `k` on. The copy engine fills what is before 0 with
  // zeros. For ragged terms, its matrix `i` is the 64 terms from `i` on, so a group's last box starts before
  // that matrix in order to end with the group.
  DEVICE u32 coordinate(u32 k) const {
    if constexpr (ragged == Ragged::terms) return min(listed.terms - k, u32(side)) - side;
    return ragged == Ragged::rows && listed.terms == 0 ? u32(-side) : k;
  }
};

DEVICE void load_tiles(Shared& shared, const Shape& shape, const TensorMap& left, const TensorMap& right) {
  const u32 rank = blockIdx.x % cluster;
  RingPosition<stages> at;
  for (TileWalk walk(shape); walk.has_tile(); walk.advance()) {
    const Tile tile = walk.tile();
    for (u32 term = 0; term < walk.terms(); term += side, at.advance()) {
      shared.multiplied[at.stage].wait(at.parity ^ 1);
      if (!is_elected()) continue;
      const u32 k = walk.coordinate(term);
      const u32 batch = ragged == Ragged::terms ? walk.listed.first_term + term : tile.batch;
      Barrier& loaded = shared.loaded[at.stage];
      auto& stage = shared.ring[at.stage];
      loaded.arrive_expecting(sizeof stage);
      UNROLL for (int share = 0; share < row_boxes; share += cluster_columns) {
        const u32 i = share + rank % cluster_columns, row = tile.row + i * side;
        start_box<cluster_columns>(&stage.left[i], left, left_along_k ? k : row, left_along_k ? row : k,
                                   batch * shape.left_batch_step, loaded);
      }
      UNROLL for (int share = 0; share < column_boxes; share += cluster_rows) {
        const u32 i = share + rank % cluster_rows;
        const u32 column = i / slice_boxes * shape.columns + tile.column + i % slice_boxes * side;
        start_box<cluster_rows>(&stage.right[i], right, right_along_k ? k : column,
                                right_along_k ? column : k, batch * shape.right_batch_step, loaded);
      }
    }
  }
  // The block must outlive the arrivals of its cluster.
  for (int i = 0; i < stages; ++i, at.advance()) shared.multiplied[at.stage].wait(at.parity ^ 1);
}

// A lane, in an f32 if it has 16 bits. Straight from its word, a bf16 takes one instruction.
template <class Element, int Count>
DEVICE auto lane_of(const Vec<Element, Count>& lanes, int l) {
  if constexpr (same_type<Element, bf16>) {
    return widen_from_pair(bit_cast<Vec<u32, Count / 2>>(lanes)[l / 2], l % 2);
  } else if constexpr (same_type<Element, f16>) {
    return widen(lanes[l]);
  } else {
    return lanes[l];
  }
}

// A lane's pair of a bias in each box of the tile.
DEVICE Vec<u32, column_boxes> bias_pairs(const Shape& shape, const Tile& tile, const T* bias) {
  Vec<u32, column_boxes> pairs;
  UNROLL for (int i = 0; i < column_boxes; ++i) {
    const u32 column = tile.column + i % slice_boxes * side + threadIdx.x % 32 * 2;
    const T* pair = bias + i / slice_boxes * shape.columns + min(column, shape.columns - 2);
    pairs[i] = *reinterpret_cast<const u32*>(pair);
  }
  return pairs;
}

// A bias is added before the sums are rounded, as cuBLASLt adds it.
DEVICE void multiply_tiles(Shared& shared, const Shape& shape, const T* bias, int warp) {
  const int lane = threadIdx.x % 32, half = warp / 4;
  const auto release = [&](u32 stage) {
    if (lane < cluster) shared.multiplied[stage].arrive_in(lane);
  };
  f32 sums[128];
  RingPosition<stages> at;
  u32 parity = 0;
  for (TileWalk walk(shape); walk.has_tile(); walk.advance()) {
    // Rows past the end of a group are not worth their power.
    if (ragged == Ragged::rows && walk.tile().row + half * side >= walk.tile().end_row) {
      for (u32 k = 0; k < walk.terms(); k += side, at.advance()) {
        shared.loaded[at.stage].wait(at.parity);
        __syncwarp();
        release(at.stage);
      }
      shared.finished[half].wait(parity ^= 1);
      __syncwarp();
      if (lane == 0) shared.rounded[half].arrive();
      continue;
    }
    u32 previous = 0;
    Vec<u32, column_boxes> biases = {};
    for (u32 k = 0; k < walk.terms(); k += side, at.advance()) {
      shared.loaded[at.stage].wait(at.parity);
      start_box_product<T, left_along_k, right_along_k, is_crowded>(sums, &shared.ring[at.stage].left[half],
                                                                    shared.ring[at.stage].right, k > 0);
      if (has_bias && k == 0) biases = bias_pairs(shape, walk.tile(), bias);
      await_box_products<1>(sums);
      if (k > 0) release(previous);
      previous = at.stage;
    }
    await_box_products<0>(sums);
    release(previous);

    shared.finished[half].wait(parity ^= 1);
    const int row = warp % 4 * 16 + lane % 16;
    UNROLL for (int j = 0; j < 16; ++j) {
      Vec<u32, 4> pairs;
      Vec<T, 2> added;
      UNROLL for (int i = 0; i < 4; ++i) {
        f32 low = sums[8 * j + 2 * i], high = sums[8 * j + 2 * i + 1];
        if constexpr (has_bias) {
          const int owner = j % 4 * 8 + i / 2 * 4 + lane % 4;
          if (i % 2 == 0) added = bit_cast<Vec<T, 2>>(__shfl_sync(~0u, biases[j / 4], owner));
          low += lane_of(added, 0);
          high += lane_of(added, 1);
        }
        pairs[i] = pack_halves<T>(low, high);
      }
      store_matrices(shared.results[half][j / 4].word(row, j % 4 * 2 + lane / 16), pairs);
    }
    __syncwarp();
    if (lane == 0) shared.rounded[half].arrive();
  }
}

// A box of the result, which one warp finishes. A thread has eight columns of every fourth row.
struct Patch {
  static constexpr int own_rows = side / 4;

  // The thread's first row, which counts through the batch, and the number of the patch in its column.
  u64 row, number;
  // The thread's rows that are inside the result, and its first column if there are any.
  u32 count, column;

  DEVICE Patch(const Shape& shape, const Tile& tile, int index) {
    const u32 first = tile.row + index / slice_boxes * side + threadIdx.x % 32 / 8;
    row = u64(tile.result_batch) * shape.rows + first;
    number = u64(tile.result_batch) * ((shape.rows + side - 1) / side) + first / side;
    column = tile.column + index % slice_boxes * side + threadIdx.x % 8 * 8;
    const bool is_inside = first < tile.end_row && column < shape.columns;
    count = is_inside ? min((tile.end_row - first + 3) / 4, u32(own_rows)) : 0;
    if (!is_inside) column = 0;
  }

  // Stores the sums over the patch's rows in its row of `partials`. The whole warp calls it.
  DEVICE void store_sums(Vec<f32, 8> sums, f32* partials, u64 columns) const {
    UNROLL for (int l = 0; l < 8; ++l) {
      sums[l] += shuffle_xor(sums[l], 8);
      sums[l] += shuffle_xor(sums[l], 16);
    }
    if (threadIdx.x % 32 < 8 && count > 0) store(partials + number * columns + column, sums);
  }
};

// Eight columns of a row: of the result in each slice, and of the inputs that come through the queue.
using Products = Vec<Vec<T, 8>, slices>;
using Queued = Vec<Vec<u32, 4>, queued_words == 0 ? 1 : queued_words>;

template <class Element>
DEVICE Vec<Element, 8> from_queue(const Queued& queued, int first) {
  Vec<Vec<u32, 4>, sizeof(Element) / 2> words;
  UNROLL for (int i = 0; i < sizeof(Element) / 2; ++i) words[i] = queued[first + i];
  return bit_cast<Vec<Element, 8>>(words);
}

// Behind the operands' traffic a load takes thousands of cycles, and a finisher has no other warp to hide
// that. So its inputs stream through a queue in shared memory, which runs ahead into the next patch.
//
// `fetch(r, c, to)` starts to copy word `i` of a row to `to[32 * i]`. `epilogue(patch, for_each_row)` passes
// on a function of `(r, is_inside, queued, products)`.
template <class Fetch, class Epilogue>
DEVICE void finish_tiles(Shared& shared, const Shape& shape, int warp, Fetch fetch, Epilogue epilogue) {
  constexpr int patches = row_boxes * slice_boxes, batch_slots = rows_at_once * queued_words;
  constexpr int batches = batch_slots == 0 ? 0 : queue_slots / batch_slots, ahead = batches * rows_at_once;
  static_assert(ahead <= Patch::own_rows && finishers <= patches);
  const int lane = threadIdx.x % 32;
  u32 parity = 0, head = 0;
  int box = warp;
  TileWalk walk(shape);
  Tile tile = walk.tile();
  Patch patch(shape, tile, box);

  const auto slots = [&](int j) { return &shared.queues[warp][head * batch_slots + j * queued_words][lane]; };
  const auto enqueue = [&](u64 row, u32 column, u32 count, u32 i) {
    UNROLL for (int j = 0; j < rows_at_once; ++j) {
      if (i + j < count) fetch(row + 4 * (i + j), column, slots(j));
    }
    end_copy_batch();
    head = head + 1 == batches ? 0 : head + 1;
  };
  for (int i = 0; i < ahead; i += rows_at_once) enqueue(patch.row, patch.column, patch.count, i);

  while (walk.has_tile()) {
    const bool ends_tile = box + finishers >= patches;
    if (ends_tile) {
      walk.advance();
      tile = walk.tile();
    }
    const int next_box = ends_tile ? warp : box + finishers, half = box / slice_boxes;
    const Patch next(shape, tile, next_box);
    Box* const results = &shared.results[half][box % slice_boxes];

    shared.rounded[half].wait(parity);
    epilogue(patch, [&](auto finish) {
      _Pragma("unroll 1") for (u32 i = 0; i < Patch::own_rows; i += rows_at_once) {
        Products products[rows_at_once];
        Queued queued[rows_at_once];
        if constexpr (ahead > 0) await_copies<batches - 1>();
        UNROLL for (int j = 0; j < rows_at_once; ++j) {
          UNROLL for (int s = 0; s < slices; ++s) products[j][s] =
              load<8>(results[s * slice_boxes].word(4 * (i + j) + lane / 8, lane % 8));
          UNROLL for (int w = 0; w < queued_words; ++w) queued[j][w] =
              bit_cast<Vec<u32, 4>>(slots(j)[32 * w]);
        }
        if constexpr (ahead > 0) {
          const bool stays = i + ahead < Patch::own_rows;
          enqueue(stays ? patch.row : next.row, stays ? patch.column : next.column,
                  stays ? patch.count : next.count, (i + ahead) % Patch::own_rows);
        }
        UNROLL for (int j = 0; j < rows_at_once; ++j)
            finish(patch.row + 4 * (i + j), i + j < patch.count, queued[j], products[j]);
      }
    });
    __syncwarp();
    if (lane == 0) shared.finished[half].arrive();
    patch = next;
    box = next_box;
    parity ^= ends_tile;
  }
}

template <class Fetch, class Epilogue>
DEVICE void multiply(const Shape& shape, const TensorMap& left, const TensorMap& right, const T* bias,
                     Fetch fetch, Epilogue epilogue) {
  Shared& shared = *swizzled_shared<Shared>();
  if (threadIdx.x == 0) {
    for (int i = 0; i < stages; ++i) {
      shared.loaded[i].init(1);
      shared.multiplied[i].init(multipliers * cluster);
    }
    for (int i = 0; i < row_boxes; ++i) {
      shared.rounded[i].init(4);
      shared.finished[i].init(slice_boxes);
    }
  }
  publish_barriers();
  await_inputs();

  constexpr int registers = 65536 / threads / 8 * 8;
  // From a shuffle, which tells the compiler that it is the same in all lanes.
  const int warp = __shfl_sync(~0u, int(threadIdx.x / 32), 0);
  if (warp < multipliers) {
    if constexpr (is_crowded) set_registers<160, registers>();
    multiply_tiles(shared, shape, bias, warp);
  } else if (warp < multipliers + finishers) {
    if constexpr (is_crowded) set_registers<152, registers>();
    finish_tiles(shared, shape, warp - multipliers, fetch, epilogue);
  } else {
    if constexpr (is_crowded) set_registers<40, registers>();
    if (warp == multipliers + finishers) load_tiles(shared, shape, left, right);
  }
}
