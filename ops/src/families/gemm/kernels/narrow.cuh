// An f32 product with one short side, such as a filter bank or a small layer on many points. The library's
// tiles are powers of two, so 80 lines cost it as much as 128. Here a tile covers that side to the next
// multiple of 16. Operands are copied word by word, which takes any strides and transposes them on the way.
#pragma once

#include "gemm/kernels/panel.cuh"
#include "gemm/kernels/streaming.cuh"

constexpr int stage_terms = 8;

// `Tile` lines of an operand, which `Owners` threads share. They lie side by side for each term.
template <int Tile, int Owners, bool LinesAreNearer, i64 LineStride, i64 KStride>
struct Lines {
  static constexpr int owned = Tile / Owners, in_fours = owned / 4 * 4;
  // The padding puts the 8 terms of 4 lines in different banks.
  static constexpr int pitch = Tile + 4, size = stage_terms * pitch;

  static DEVICE int line(int owner, int i) {
    return i < in_fours ? (i / 4 * Owners + owner) * 4 + i % 4 : in_fours * Owners + owner * 2 + i % 2;
  }

  // A thread keeps its place along the nearer axis, so that its copies differ by constants.
  static constexpr int length = LinesAreNearer ? Tile : stage_terms, at_once = threads / length;

  // `matrix` is at the tile's first line, and has `lines` in the tile.
  DEVICE Lines(const f32* matrix, int lines) {
    const int along = threadIdx.x % length, first = threadIdx.x % threads / length;
    const int own_line = LinesAreNearer ? along : first;
    own_k = LinesAreNearer ? first : along;
    from = matrix + own_line * LineStride + own_k * KStride;
    to = own_k * pitch + own_line;
    lines_left = first < at_once ? lines - own_line : 0;
  }

  // Loads the next terms. What lies past them or the last line stays as it was, and goes into no result.
  template <int Terms>
  DEVICE void start_loading(f32* stage) {
    UNROLL for (int run = 0; run < (LinesAreNearer ? Terms : Tile); run += at_once) {
      const int line = LinesAreNearer ? 0 : run, k = LinesAreNearer ? run : 0;
      const bool has_every_term = (LinesAreNearer ? run + at_once : stage_terms) <= Terms;
      if (line < lines_left && (has_every_term || own_k + k < Terms))
        start_word_copy(stage + to + k * pitch + line, from + line * LineStride + k * KStride);
    }
    from += Terms * KStride;
  }

  static DEVICE void read(f32 (&values)[owned], const f32* term, int owner) {
    UNROLL for (int i = 0; i < in_fours; i += 4) {
      const auto four = load<4>(term + line(owner, i));
      UNROLL for (int j = 0; j < 4; ++j) values[i + j] = four[j];
    }
    if constexpr (owned > in_fours) {
      const auto two = load<2>(term + line(owner, in_fours));
      UNROLL for (int j = 0; j < 2; ++j) values[in_fours + j] = two[j];
    }
  }

  const f32* from;
  int to, own_k, lines_left;
};

template <class P>
DEVICE void multiply(const ByRole<void*>& operands) {
  constexpr Axes axes = P::axes();
  constexpr bool is_tall = axes.m().size >= axes.n().size;
  constexpr Axis long_axis = is_tall ? axes.m() : axes.n(), short_axis = is_tall ? axes.n() : axes.m();
  constexpr Role long_role = is_tall ? left : right, short_role = is_tall ? right : left;
  constexpr i64 long_stride = long_axis.stride[long_role], short_stride = short_axis.stride[short_role];
  using Long = Lines<P::long_tile, 32, is_tall ? P::rows_are_nearer : P::columns_are_nearer, long_stride,
                     axes.k().stride[long_role]>;
  using Short = Lines<P::short_tile, 8, is_tall ? P::columns_are_nearer : P::rows_are_nearer, short_stride,
                      axes.k().stride[short_role]>;
  constexpr u32 tiles = (long_axis.size + P::long_tile - 1) / P::long_tile;
  constexpr int short_lines = short_axis.size;
  constexpr int stages = P::stages, stage_size = Long::size + Short::size;

  // Shared memory serves two lanes at once if they read the same 16 bytes, and differ in one of the lowest
  // two bits.
  const int long_owner = threadIdx.x / 2 % 32, short_owner = threadIdx.x / 64 * 2 + threadIdx.x % 2;
  const ByRole<i64> starts = axes.starts(blockIdx.x / tiles);
  // The last tile overlaps the one before, so that no load of a long line needs a test.
  const i64 own_long = i64(blockIdx.x % tiles) * P::long_tile;
  const i64 first_long = own_long + P::long_tile < long_axis.size ? own_long : long_axis.size - P::long_tile;

  const auto matrix = [&](Role role) { return static_cast<const f32*>(operands[role]) + starts[role]; };
  Long a(matrix(long_role) + first_long * long_stride, P::long_tile);
  Short b(matrix(short_role), short_lines);
  f32* const shared = dynamic_shared<f32>();
  const auto stage_of = [&](u32 step) { return shared + step % stages * stage_size; };
  // The first step is the one that may be short, which keeps that case out of the loop.
  constexpr int steps = (axes.k().size + stage_terms - 1) / stage_terms;
  constexpr int first_terms = axes.k().size - (steps - 1) * i64{stage_terms};
  const auto start_loading = [&](int step) {
    if (step < steps) {
      a.template start_loading<stage_terms>(stage_of(step));
      b.template start_loading<stage_terms>(stage_of(step) + Long::size);
    }
    end_copy_batch();
  };
  a.template start_loading<first_terms>(shared);
  b.template start_loading<first_terms>(shared + Long::size);
  end_copy_batch();
  UNROLL for (int step = 1; step < stages - 1; ++step) start_loading(step);

  f32 sums[Short::owned][Long::owned] = {};
  const auto add_terms = [&](int step, int terms) {
    await_copies<stages - 2>();
    __syncthreads();
    start_loading(step + stages - 1);
    UNROLL for (int k = 0; k < terms; ++k) {
      f32 longs[Long::owned], shorts[Short::owned];
      Long::read(longs, stage_of(step) + k * Long::pitch, long_owner);
      Short::read(shorts, stage_of(step) + Long::size + k * Short::pitch, short_owner);
      UNROLL for (int j = 0; j < Short::owned; ++j) {
        UNROLL for (int i = 0; i < Long::owned; ++i) sums[j][i] += longs[i] * shorts[j];
      }
    }
  };
  add_terms(0, first_terms);
  _Pragma("unroll 1") for (int step = 1; step < steps; ++step) add_terms(step, stage_terms);

  // The sums pass through shared memory, 128 long lines at a time, so that a warp stores neighbours.
  constexpr int part = 128, pitch = part + 4, along_m = is_tall ? part : P::short_tile,
                at_once = threads / along_m;
  static_assert(long_axis.size >= P::long_tile);
  static_assert(4 * stages * stage_size <= P::shared_bytes && 4 * P::short_tile * pitch <= P::shared_bytes);
  UNROLL for (int i = 0; i < Long::owned; i += 4) {
    __syncthreads();
    UNROLL for (int j = 0; j < Short::owned; ++j) {
      store(shared + Short::line(short_owner, j) * pitch + 4 * long_owner,
            Vec<f32, 4>{sums[j][i], sums[j][i + 1], sums[j][i + 2], sums[j][i + 3]});
    }
    __syncthreads();
    const int row = threadIdx.x % along_m, done = i / 4 * part;
    const int overlap = own_long - first_long > done ? own_long - first_long - done : 0;
    if ((is_tall ? row < overlap : row >= short_lines) || threadIdx.x >= at_once * along_m) continue;
    _Pragma("unroll 4") for (int column = threadIdx.x / along_m + (is_tall ? 0 : overlap);
                             column < (is_tall ? short_lines : part); column += at_once) {
      const i64 line = first_long + done + (is_tall ? row : column);
      finish<P>(shared[is_tall ? column * pitch + row : row * pitch + column], operands,
                {axes, starts, is_tall ? line : row, is_tall ? column : line});
    }
  }
}
