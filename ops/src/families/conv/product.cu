// The kernel of the implicit GEMM. Each step gathers the next tiles into registers while it multiplies those
// in shared memory. A gather costs two additions and a test of the bounds, as the places of a tile's rows and
// of its part of K are in tables.
//
// The host also defines tile_rows, tile_columns, tile_k, `uses_tensor_cores`, and the rows and columns in the
// `share` of each warp or, without tensor cores, of each thread.

#include "conv/implicit_gemm.cuh"
#include "jit/kernels/tensor_cores.cuh"

constexpr int shares_down = tile_rows / share_rows, shares_across = tile_columns / share_columns;
constexpr int threads = shares_down * shares_across * (uses_tensor_cores ? 32 : 1);

// The threads take `Lines` of `Length` items in `turns`, neighbours beside each other.
template <int Lines, int Length>
struct Turns {
  static constexpr int turns = ceil_div(Lines * Length, threads);
  // In the first form the compiler sees what stays the same from turn to turn.
  static DEVICE int item(int turn) {
    return (threads % Length == 0 ? threadIdx.x : turn * threads + threadIdx.x) % Length;
  }
  static DEVICE int line(int turn) {
    return threads % Length == 0 ? turn * (threads / Length) + threadIdx.x / Length
                                 : (turn * threads + threadIdx.x) / Length;
  }
  static DEVICE bool has(int turn) { return (turn + 1) * threads <= Lines * Length || line(turn) < Lines; }
};

// The part of a matrix for one step: `Size` of its rows or columns, by tile_k.
template <int Size, bool AlongK, int Widest, bool IsWindowed>
struct Operand {
  static constexpr int word = uses_tensor_cores ? Widest : least(Widest, 4);
  using Words = Turns<AlongK ? Size : tile_k, (AlongK ? tile_k : Size) / word>;

  // Tensor cores read either order, and plain multiply-adds want K outermost. The padding spreads the banks.
  static constexpr bool k_is_last = uses_tensor_cores && AlongK;
  using Element = Conditional<uses_tensor_cores, T, Real>;
  struct alignas(16) Tile {
    Element at[k_is_last ? Size : tile_k][(k_is_last ? tile_k : Size) + (uses_tensor_cores ? 8 : 4)];
  };
  struct Shared {
    Tile tiles[2];
    Place outer[Size], along_k[2][tile_k];
  };

  Vec<T, word> words[Words::turns];

  DEVICE void gather(const T* from, const Shared& shared, int step) {
    UNROLL for (int turn = 0; turn < Words::turns; ++turn) {
      const int item = Words::item(turn) * word, line = Words::has(turn) ? Words::line(turn) : 0;
      const Place outer = shared.outer[AlongK ? line : item],
                  k = shared.along_k[step % 2][AlongK ? item : line];
      bool is_inside = k.row != nowhere;
      if (IsWindowed && !DownPhase::stays_inside)
        is_inside = is_on_axis(Unsigned(outer.row) + k.row, Windowed::height);
      if (IsWindowed && !AcrossPhase::stays_inside)
        is_inside &= is_on_axis(outer.column + k.column, Windowed::width);
      words[turn] = load_if<word>(is_inside, from + Index(Unsigned(outer.offset) + k.offset));
    }
  }

  DEVICE void put(Tile& tile) const {
    UNROLL for (int turn = 0; turn < Words::turns; ++turn) {
      const int item = Words::item(turn) * word, line = Words::line(turn);
      if (!Words::has(turn)) continue;
      if constexpr (uses_tensor_cores) {
        store(&tile.at[line][item], words[turn]);
      } else if constexpr (AlongK) {
        UNROLL for (int i = 0; i < word; ++i) tile.at[item + i][line] = widen(words[turn][i]);
      } else {
        store(&tile.at[line][item], widened(words[turn]));
      }
    }
  }

  // The 16 x 16 square at (outer, k), as tensor cores take their left operand.
  static DEVICE Vec<u32, 4> square(const Tile& tile, int outer, int k) {
    const int lane = threadIdx.x % 32;
    if constexpr (k_is_last) return load_matrices<false>(&tile.at[outer + lane % 16][k + lane / 16 * 8]);
    return load_matrices<true>(&tile.at[k + lane % 8 + lane / 16 * 8][outer + lane / 8 % 2 * 8]);
  }
};

using Left = Operand<tile_rows, left_along_k, left_word, true>;
using Right = Operand<tile_columns, right_along_k, right_word, false>;

// Where a block's tile lies.
struct Block {
  const Parameters& parameters;
  Product product;
  Index first_row, first_column, part;

  DEVICE void put_for_weights(int row, int column, Real sum) const {
    if (first_row + row < rows && first_column + column < columns)
      put_weight_sum(parameters, part,
                     (product.group * columns + first_column + column) * rows + first_row + row, sum);
  }

  // Finishes `Count` runs of N results. `locate(n, row, column)` places one, and `get(n, sums)` gives its
  // sums.
  template <int N, int Count, class Locate, class Get>
  DEVICE void finish(Locate locate, Get get) const {
    Point points[Count];
    Epilogue<N> epilogues[Count];
    UNROLL for (int n = 0; n < Count; ++n) {
      int row, column;
      const bool exists = locate(n, row, column);
      points[n] = product.in_result(exists ? first_row + row : rows, first_column + column);
      if (points[n].image >= 0) epilogues[n].fetch(parameters, points[n]);
    }
    UNROLL for (int n = 0; n < Count; ++n) {
      if (points[n].image < 0) continue;
      Real sums[N];
      get(n, sums);
      epilogues[n].finish(parameters, points[n], sums);
    }
  }
};

// A warp's sums on tensor cores.
template <class Half, int Squares = share_rows / 16, int Strips = share_columns / 8>
struct WarpSums {
  f32 at[Squares][Strips][2][2] = {};

  // The results pass through shared memory, to leave in whole lines.
  static constexpr int length = channels_last ? tile_columns : tile_rows;
  using Staged = Half[channels_last ? tile_rows : tile_columns][length + 8];

  static DEVICE int first_row() { return threadIdx.x / 32 % shares_down * share_rows; }
  static DEVICE int first_column() { return threadIdx.x / 32 / shares_down * share_columns; }

  DEVICE void add_product(const Left::Tile& left, const Right::Tile& right) {
    UNROLL for (int k = 0; k < tile_k; k += 16) {
      Vec<u32, 4> a[Squares];
      UNROLL for (int i = 0; i < Squares; ++i) a[i] = Left::square(left, first_row() + 16 * i, k);
      UNROLL for (int j = 0; j < Strips; j += 2) {
        const Vec<u32, 4> b = Right::square(right, first_column() + 8 * j, k);
        UNROLL for (int i = 0; i < Squares; ++i) {
          multiply_add<Half>(at[i][j], a[i], b[0], b[2]);
          multiply_add<Half>(at[i][j + 1], a[i], b[1], b[3]);
        }
      }
    }
  }

  DEVICE void finish(const Block& block, Staged& staged) const {
    UNROLL for (int e = 0; e < Squares * Strips * 2; ++e) {
      const int half = e % 2, j = e / 2 % Strips, i = e / 2 / Strips;
      const int row = first_row() + 16 * i + 8 * half + threadIdx.x % 32 / 4;
      const int column = first_column() + 8 * j + threadIdx.x % 4 * 2;
      const f32(&pair)[2] = at[i][j][half];
      if constexpr (pass == Pass::w) {
        UNROLL for (int n = 0; n < 2; ++n) block.put_for_weights(row, column + n, pair[n]);
      } else if constexpr (channels_last) {
        store(&staged[row][column], bit_cast<Vec<Half, 2>>(pack_halves<Half>(pair[0], pair[1])));
      } else {
        UNROLL for (int n = 0; n < 2; ++n) staged[column + n][row] = cast<Half>(pair[n]);
      }
    }
    if constexpr (pass != Pass::w) {
      __syncthreads();
      using Runs = Turns<tile_rows * tile_columns / length, length / result_run>;
      constexpr int batch = gcd(Runs::turns, 4);
      _Pragma("unroll 1") for (int first = 0; first < Runs::turns; first += batch) {
        block.finish<result_run, batch>(
            [&](int n, int& row, int& column) {
              (channels_last ? row : column) = Runs::line(first + n);
              (channels_last ? column : row) = Runs::item(first + n) * result_run;
              return Runs::has(first + n);
            },
            [&](int n, Real* sums) {
              const auto wide = widened(
                  load<result_run>(&staged[Runs::line(first + n)][Runs::item(first + n) * result_run]));
              UNROLL for (int l = 0; l < result_run; ++l) sums[l] = wide[l];
            });
      }
    }
  }
};

// A thread's sums by plain multiply-adds: squares of 4 x 4, with those of the other threads between them.
template <class Number>
struct ThreadSums {
  Number at[share_rows][share_columns] = {};
  using Staged = char;

  // Neighbouring threads are neighbours in the result.
  static constexpr bool columns_first = channels_last && pass != Pass::w;
  static DEVICE int row(int i) {
    return (i / 4 * shares_down + (columns_first ? threadIdx.x / shares_across : threadIdx.x % shares_down)) *
               4 +
           i % 4;
  }
  static DEVICE int column(int j) {
    return (j / 4 * shares_across +
            (columns_first ? threadIdx.x % shares_across : threadIdx.x / shares_down)) *
               4 +
           j % 4;
  }

  template <class LeftTile, class RightTile>
  DEVICE void add_product(const LeftTile& left, const RightTile& right) {
    UNROLL for (int k = 0; k < tile_k; ++k) {
      Vec<Number, 4> a[share_rows / 4], b[share_columns / 4];
      UNROLL for (int i = 0; i < share_rows; i += 4) a[i / 4] = load<4>(&left.at[k][row(i)]);
      UNROLL for (int j = 0; j < share_columns; j += 4) b[j / 4] = load<4>(&right.at[k][column(j)]);
      UNROLL for (int e = 0; e < share_rows * share_columns; ++e) {
        const int i = e / share_columns, j = e % share_columns;
        at[i][j] = fma(a[i / 4][i % 4], b[j / 4][j % 4], at[i][j]);
      }
    }
  }

  DEVICE void finish(const Block& block, Staged&) const {
    if constexpr (pass == Pass::w) {
      UNROLL for (int e = 0; e < share_rows * share_columns; ++e) block.put_for_weights(
          row(e % share_rows), column(e / share_rows), at[e % share_rows][e / share_rows]);
    } else {
      constexpr int run = least(result_run, 4), length = channels_last ? share_columns : share_rows;
      UNROLL for (int line = 0; line < share_rows * share_columns / length; ++line) {
        block.finish<run, length / run>(
            [&](int n, int& i, int& j) {
              i = row(channels_last ? line : n * run);
              j = column(channels_last ? n * run : line);
              return true;
            },
            [&](int n, Real* sums) {
              UNROLL for (int l = 0; l < run; ++l) sums[l] =
                  channels_last ? at[line][n * run + l] : at[n * run + l][line];
            });
      }
    }
  }
};

using Sums = Conditional<uses_tensor_cores, WarpSums<T>, ThreadSums<Real>>;

struct Operands {
  Left::Shared left;
  Right::Shared right;
};

extern "C" __global__ void __launch_bounds__(threads, resident_blocks)
    convolve(const __grid_constant__ Parameters parameters) {
  // The staged results take the operands' place.
  __shared__ __align__(16)
      u8 bytes[sizeof(Operands) > sizeof(Sums::Staged) ? sizeof(Operands) : sizeof(Sums::Staged)];
  Operands& shared = *reinterpret_cast<Operands*>(bytes);

  Index number = blockIdx.x;
  const Index first_column = take_digit(number, ceil_div(columns, tile_columns)) * tile_columns;
  const AcrossPhase across(take_digit(number, AcrossPhase::count));
  const DownPhase down(take_digit(number, DownPhase::count));
  const Index first_row = take_digit(number, ceil_div(rows, tile_rows)) * tile_rows;
  const Product product{across, down, take_digit(number, groups)};
  const Block block{parameters, product, first_row, first_column, number};

  constexpr Index steps = ceil_div(ceil_div(k_size, tile_k), parts);
  const auto fill_table = [&](Index step) {
    const Index first = (block.part * steps + step) * tile_k;
    static_assert(tile_k <= threads);
    if (const int k = threadIdx.x; k < tile_k)
      product.places_of_k(first + k, shared.left.along_k[step % 2][k], shared.right.along_k[step % 2][k]);
  };
  _Pragma("unroll 1") for (int i = threadIdx.x; i < tile_rows; i += threads) shared.left.outer[i] =
      product.left_row(first_row + i);
  _Pragma("unroll 1") for (int j = threadIdx.x; j < tile_columns; j += threads) shared.right.outer[j] =
      product.right_column(first_column + j);
  fill_table(0);
  fill_table(1);
  __syncthreads();
  await_inputs();

  Left left;
  Right right;
  const auto gather = [&](Index step) {
    left.gather(input(parameters, backwards ? 1 : 0), shared.left, step % 2);
    right.gather(input(parameters, backwards ? 0 : 1), shared.right, step % 2);
  };
  const auto put = [&](Index step) {
    left.put(shared.left.tiles[step % 2]);
    right.put(shared.right.tiles[step % 2]);
  };
  gather(0);
  put(0);
  __syncthreads();

  Sums sums;
  _Pragma("unroll 1") for (Index step = 0; step < steps; ++step) {
    if (step + 1 < steps) gather(step + 1);
    if (step + 2 < steps) fill_table(step + 2);
    sums.add_product(shared.left.tiles[step % 2], shared.right.tiles[step % 2]);
    if (step + 1 < steps) put(step + 1);
    __syncthreads();
  }
  sums.finish(block, *reinterpret_cast<Sums::Staged*>(bytes));
}
