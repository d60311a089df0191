// A matrix in q4, i8 or 16 bits times up to 8 vectors. Unlike matvec.cuh it has the weights as the left
// operand of the tensor cores, and uses each term of the vectors for 32 rows. So 8 vectors cost no more
// instructions than one, and need not be in shared memory.
//
// A block takes its rows a strip of two tiles at a time. A tile is 16 rows: 8 of each part if there are two.
// In a round each warp takes a line of 128 bytes from each row. It has `stages` tiles on their way into
// shared memory at all times, and meets the other warps only at the end of a strip.
//
// The host defines what matvec.cuh lists up to `threads`, `stages` and its last four, and:
//   scale_row_stride, scale_part_stride
//   is_staged                            whether the vectors are in shared memory
//   is_held                              whether they stay in registers from one strip to the next
#pragma once

#include "gemm/kernels/nibbles.cuh"
#include "gemm/kernels/warm.cuh"
#include "jit/kernels/tensor_cores.cuh"

constexpr int warps = threads / 32, tiles = 2, tile_outputs = 16 / parts,
              strip_outputs = tiles * tile_outputs;
// The terms in an element of the matrix, in a piece of 16 bytes, and in a round.
constexpr int packing = is_q4 ? 4 : 1, piece_k = 16 / sizeof(Weight) * packing, round_k = warps * 8 * piece_k;
constexpr int rounds = (k_size + round_k - 1) / round_k;

// What one warp has summed of a strip.
using StripSums = f32[parts][group][strip_outputs];

// A block's share: the outputs from `first` to `end`, for `count` vectors.
struct Share {
  const Weight* matrix;
  const u16* scales;
  const T* vectors;
  u32 first, end;
  int count;
};

DEVICE u32 warp_id() { return threadIdx.x / 32; }
DEVICE u32 quad_id() { return threadIdx.x % 32 / 4; }
DEVICE u32 first_term(int round, u32 piece) { return round * round_k + (warp_id() * 8 + piece) * piece_k; }
DEVICE bool is_inside(u32 k) { return k_size % round_k == 0 || k < k_size; }
// A lane multiplies two pieces of a line, in the row of its quad and in that 8 below.
DEVICE u32 own_piece(int i) { return 4 * i + threadIdx.x % 4; }

struct Piece {
  Vec<u32, 4> words;
  u32 scale;
};

// A warp's tiles, in order, through a ring in shared memory. Rows past the share are left as they were.
//
// A lane's addresses move by steps, and each access adds a constant. Computed afresh, they would take as many
// instructions as the products do.
class TileStream {
 public:
  DEVICE explicit TileStream(const Share& share) {
    const u32 ring = ring_offset + warp_id() * stages * stage_bytes;
    const u32 row = threadIdx.x % 32 / 8, piece = threadIdx.x % 8;
    const u32 pair = threadIdx.x % 4 * 2;
    words_ = {u64(share.matrix + (share.first + row) * row_stride + first_term(0, piece) / packing),
              ring + place_of(row, piece), int(share.end - share.first - row)};
    scales_ = {
        u64(share.scales + (share.first + quad_id()) * scale_row_stride + first_term(0, pair) / piece_k),
        ring + words_bytes + quad_id() * 16 + pair * 2, int(share.end - share.first - quad_id())};
    read_ = ring + place_of(quad_id(), own_piece(0));
  }

  DEVICE void fill() { _Pragma("unroll 1") for (int i = 0; i < stages; ++i) fetch(); }

  DEVICE void await_tile() const {
    await_copies<stages - 1>();
    __syncwarp();
  }

  // The lane's `i`th piece of its upper or lower row.
  DEVICE Piece read(int half, int i, bool exists) const {
    const u32 of_scale = scales_.to - threadIdx.x % 4 * 2 + half * 8 * 16 + i * 8;
    return {load_if<4>(exists, dynamic_shared<u32>((read_ ^ i * 64) + half * 8 * 128)),
            is_q4 && exists ? *dynamic_shared<u16>(of_scale) : 0u};
  }

  // Gives the place of the tile that was read to the next one.
  DEVICE void fetch() {
    __syncwarp();
    UNROLL for (int down = 0; down < 16; down += 4) {
      if (down % tile_outputs >= words_.rows_left || !is_inside(first_term(round_, threadIdx.x % 8)))
        continue;
      // Unless the target of a copy with a cache hint has a constant offset, ptxas 13.0
      // may give it a descriptor in a register that it never sets. For sm_80 it does not keep that offset.
      start_copy<(__CUDA_ARCH__ >= 900)>(
          dynamic_shared<u32>(words_.to - 16 + down * 128) + 4,
          global_pointer<Weight>(words_.from) +
              (down % tile_outputs * row_stride + down / tile_outputs * part_stride));
    }
    UNROLL for (int down = 0; is_q4 && down < 16; down += 8) {
      if (down % tile_outputs >= scales_.rows_left || !is_inside(first_term(round_, threadIdx.x % 4 * 2)))
        continue;
      start_word_copy(dynamic_shared<u32>(scales_.to + down * 16),
                      global_pointer<u16>(scales_.from) +
                          (down % tile_outputs * scale_row_stride + down / tile_outputs * scale_part_stride));
    }
    end_copy_batch();

    stage_ = stage_ + 1 == stages ? 0 : stage_ + 1;
    const int step = stage_ == 0 ? (1 - stages) * stage_bytes : stage_bytes;
    read_ += step;
    const bool ends_strip = is_second_ && round_ + 1 == rounds;
    words_.move<row_stride * sizeof(Weight), warps * 128>(step, is_second_, ends_strip);
    scales_.move<scale_row_stride * 2, warps * 16>(step, is_second_, ends_strip);
    round_ = ends_strip ? 0 : round_ + is_second_;
    is_second_ = !is_second_;
  }

 private:
  static constexpr int words_bytes = 16 * 128, stage_bytes = words_bytes + (is_q4 ? 16 * 16 : 0);

  // Where a lane's first copy of a tile comes from and goes.
  struct Cursor {
    u64 from;
    u32 to;
    int rows_left;

    template <i64 RowBytes, i64 RoundBytes>
    DEVICE void move(int step, bool ends_round, bool ends_strip) {
      constexpr i64 down = tile_outputs * RowBytes;
      from += ends_strip ? down - (rounds - 1) * RoundBytes : ends_round ? RoundBytes - down : down;
      to += step;
      rows_left += ends_round && !ends_strip ? tile_outputs : -tile_outputs;
    }
  };

  // Odd rows swap the halves of their lines, so that the two rows of a quarter of a warp meet different
  // banks.
  static DEVICE u32 place_of(u32 row, u32 piece) { return row * 128 + (piece ^ row % 2 * 4) * 16; }

  Cursor words_, scales_;
  u32 read_;
  int stage_ = 0, round_ = 0;
  bool is_second_ = false;
};

// The order of a sum's terms does not matter, so a lane takes those of its own pieces, of the vector with its
// quad's number. Those in L2 are loaded a round ahead, or all at once if they are held.
template <class Half>
class TensorCoreSums {
 public:
  DEVICE explicit TensorCoreSums(const Share& share)
      : vector_(share.vectors + min(int(quad_id()), share.count - 1) * vector_stride),
        has_vector_(quad_id() < share.count) {
    if constexpr (is_held) {
      UNROLL for (int i = 0; i < 2 * rounds; ++i) load_terms(current_[i], i / 2, i % 2);
    } else if constexpr (!is_staged) {
      load_round(0);
    }
  }

  DEVICE void start_round(int round) {
    if constexpr (is_staged || is_held) return;
    UNROLL for (int i = 0; i < piece_k; ++i) current_[i / pairs][i % pairs] = next_[i / pairs][i % pairs];
    load_round(round + 1 == rounds ? 0 : round + 1);
  }

  DEVICE void add(int tile, int round, int i, const Piece& upper, const Piece& lower) {
    if constexpr (is_staged) load_terms(current_[0], round, i);
    const Terms& x = current_[is_held ? 2 * round + i : is_staged ? 0 : i];
    auto& sums = sums_[tile];
    if constexpr (is_q4) {
      const GroupScale<Half> above(upper.scale), below(lower.scale);
      UNROLL for (int w = 0; w < 4; w += 2) {
        const auto a = above.pairs(upper.words[w]), b = below.pairs(lower.words[w]);
        const auto c = above.pairs(upper.words[w + 1]), d = below.pairs(lower.words[w + 1]);
        UNROLL for (int n = 0; n < 4; ++n)
            multiply_add<Half>(sums[n % 2], {a[n], b[n], c[n], d[n]}, x[4 * n + w], x[4 * n + w + 1]);
      }
    } else if constexpr (sizeof(Weight) == 1) {
      UNROLL for (int w = 0; w < 4; ++w) {
        const auto a = bytes_as_pairs<Half>(upper.words[w]), b = bytes_as_pairs<Half>(lower.words[w]);
        multiply_add<Half>(sums[w % 2], {a[0], b[0], a[1], b[1]}, x[2 * w], x[2 * w + 1]);
      }
    } else {
      const auto &a = upper.words, &b = lower.words;
      UNROLL for (int w = 0; w < 4; w += 2)
          multiply_add<Half>(sums[w / 2], {a[w], b[w], a[w + 1], b[w + 1]}, x[w], x[w + 1]);
    }
  }

  // And starts again from 0.
  DEVICE void write(StripSums& to) {
    UNROLL for (int e = 0; e < 4 * tiles; ++e) {
      const int tile = e / 4, half = e / 2 % 2, vector = threadIdx.x % 4 * 2 + e % 2;
      f32 &first = sums_[tile][0][half][e % 2], &second = sums_[tile][1][half][e % 2];
      if (vector < group)
        to[8 * half / tile_outputs][vector][tile * tile_outputs + 8 * half % tile_outputs + quad_id()] =
            (first + second) * weight_unit<Half>;
      first = second = 0;
    }
  }

 private:
  static constexpr int pairs = piece_k / 2;
  using Terms = Vec<u32, pairs>;

  // The lanes of a vector that is not there would only take shared memory's time.
  DEVICE void load_terms(Terms& terms, int round, int i) const {
    if (is_staged && !has_vector_) return;
    const u32 k = first_term(round, own_piece(i));
    const Terms loaded = load_if<pairs>(is_inside(k), reinterpret_cast<const u32*>(vector_ + k));
    UNROLL for (int p = 0; p < pairs; ++p) terms[p] = loaded[p];
  }
  DEVICE void load_round(int round) { UNROLL for (int i = 0; i < 2; ++i) load_terms(next_[i], round, i); }

  const T* vector_;
  bool has_vector_;
  Terms current_[is_held ? 2 * rounds : 2] = {}, next_[2] = {};
  // Two of each, so that a product need not wait for the one before.
  f32 sums_[tiles][2][2][2] = {};
};

// For q4 beside f32, and beside bf16 on sm_75.
class PlainSums {
 public:
  DEVICE explicit PlainSums(const Share& share) : share_(share) {}
  DEVICE void start_round(int) {}

  DEVICE void add(int tile, int round, int i, const Piece& upper, const Piece& lower) {
    const u32 k = first_term(round, own_piece(i));
    if (!is_inside(k)) return;
    _Pragma("unroll 1") for (int n = 0; n < 4; ++n) {
      f32 weights[2][8];
      UNROLL for (int e = 0; e < 16; ++e) {
        const Piece& piece = e < 8 ? upper : lower;
        const u8 code = piece.words[e % 8 / 2] >> (e % 2 * 16 + 4 * n) & 15;
        weights[e / 8][e % 8] = widen(cast<T>((cast<f32>(code) - 8) * widen_from_pair(piece.scale, 0)));
      }
      UNROLL for (int v = 0; v < group; ++v) {
        const auto x = load<8>(share_.vectors + min(v, share_.count - 1) * vector_stride + k + 8 * n);
        UNROLL for (int e = 0; e < 16; ++e) sums_[tile][e / 8][v] =
            fmaf(weights[e / 8][e % 8], widen(x[e % 8]), sums_[tile][e / 8][v]);
      }
    }
  }

  DEVICE void write(StripSums& to) {
    UNROLL for (int e = 0; e < 2 * tiles * group; ++e) {
      const int tile = e / group / 2, half = e / group % 2, vector = e % group;
      const f32 quad = sum_over_lanes<4>(sums_[tile][half][vector]);
      if (threadIdx.x % 4 == 0)
        to[8 * half / tile_outputs][vector][tile * tile_outputs + 8 * half % tile_outputs + quad_id()] = quad;
      sums_[tile][half][vector] = 0;
    }
  }

 private:
  const Share& share_;
  f32 sums_[tiles][2][group] = {};
};

using Sums = Conditional<on_tensor_cores, TensorCoreSums<T>, PlainSums>;

DEVICE void add_round(Sums& sums, TileStream& stream, int round) {
  sums.start_round(round);
  UNROLL for (int tile = 0; tile < tiles; ++tile) {
    stream.await_tile();
    UNROLL for (int i = 0; i < 2; ++i) {
      const bool exists = is_inside(first_term(round, own_piece(i)));
      sums.add(tile, round, i, stream.read(0, i, exists), stream.read(1, i, exists));
    }
    stream.fetch();
  }
}

// `stage` and `epilogue` are as for matvec.cuh.
template <class Stage, class Epilogue>
DEVICE void multiply(const Share& share, Stage stage, Epilogue epilogue) {
  auto* of_warps = dynamic_shared<StripSums>(sums_offset);
  // Each of the first threads finishes one element of a strip.
  const u32 vector = threadIdx.x / strip_outputs, row = threadIdx.x % strip_outputs;

  TileStream stream(share);
  // Vectors in L2 would arrive late behind the weights of two more kernels.
  if (is_staged) start_next_kernel();
  if (is_constant) stream.fill();
  await_inputs();
  if (!is_constant) stream.fill();
  stage();

  Sums sums(share);
  _Pragma("unroll 1") for (u32 first = share.first; first < share.end; first += strip_outputs) {
    const auto finish = epilogue(min(vector, u32(share.count - 1)), min(first + row, share.end - 1));
    _Pragma("unroll (is_held ? rounds : 1)") for (int round = 0; round < rounds; ++round)
        add_round(sums, stream, round);
    if (first != share.first) __syncthreads();
    sums.write(of_warps[warp_id()]);
    __syncthreads();
    if (vector >= share.count || first + row >= share.end) continue;
    Vec<f32, parts> totals{};
    UNROLL for (int w = 0; w < warps; ++w) {
      UNROLL for (int p = 0; p < parts; ++p) totals[p] += of_warps[w][p][vector][row];
    }
    finish(totals);
  }
}
