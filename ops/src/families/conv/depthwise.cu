// Passes in which each output sees one channel. A thread takes a tile of positions in a few neighbouring
// channels, and keeps the taps in registers, so that it loads each element under the tile once.
//
// The host also defines:
//   lanes, tile_height, tile_width   a thread's tile. For x's pass, it spans whole strides
//   block_width, block_tiles         a block's threads along the channels, and along the tiles
//   holds_all_taps                   if not, a thread takes a row of taps at a time, for a tile of one row

#include "conv/weight_sums.cuh"

constexpr bool backwards = pass == Pass::x;
using Tiled = Conditional<backwards, X, Y>;
using Source = Conditional<backwards, Y, X>;
using Lanes = Vec<Real, lanes>;

constexpr int threads = block_width * block_tiles;
constexpr int held_rows = holds_all_taps ? W::height : 1;
constexpr Index multiplier = Y::channels / X::channels;
constexpr Index tiles_down = ceil_div(Tiled::height, tile_height),
                tiles_across = ceil_div(Tiled::width, tile_width);
constexpr Index tiles = Tiled::count * tiles_down * tiles_across;
constexpr int block_channels = block_width * lanes;
constexpr Index channel_blocks = ceil_div(Tiled::channels, block_channels);

// Numbers the positions of the source that lie under a tile, along one axis. Numbers that no tap reaches cost
// nothing, as the compiler drops their loads.
template <class Axis, int Tile>
struct Reach {
  static constexpr int step = backwards || Tile == 1 ? 1 : Axis::stride;
  static constexpr int run = (Tile - 1) * step + 1;
  static constexpr int spacing = least(Axis::dilation, run);
  static constexpr int count = run + (Axis::taps - 1) * spacing;

  static constexpr int turned(int tap) { return backwards ? Axis::taps - 1 - tap : tap; }
  static constexpr int number(int position, int tap) { return position * step + turned(tap) * spacing; }
  // The inverse, or a negative number.
  static constexpr int tap(int position, int number) {
    const int ahead = number - position * step;
    return ahead >= 0 && ahead % spacing == 0 && ahead / spacing < Axis::taps ? turned(ahead / spacing) : -1;
  }

  static constexpr Index distance(int number) {
    const Index start = backwards ? Axis::padding - (Axis::taps - 1) * Axis::dilation : -Axis::padding;
    return start +
           (spacing == Axis::dilation ? number : number / spacing * Axis::dilation + number % spacing);
  }
  // Going backwards, a stride skips some.
  static constexpr bool exists(int number) { return !backwards || distance(number) % Axis::stride == 0; }
  // Its position is `origin(the tile's first) + offset(number)`.
  static constexpr Index offset(int number) { return distance(number) / (backwards ? Axis::stride : 1); }
  static constexpr Index origin(Index first) {
    return backwards ? first / Axis::stride : first * Axis::stride;
  }
};

using Rows = Reach<Down, tile_height>;
using Columns = Reach<Across, tile_width>;

// The elements under the tile in one row of the source, with zeros outside it. `at` is at their origin.
DEVICE void load_row(Lanes (&row)[Columns::count], const T* source, Point at) {
  const bool has_row = is_on_axis(at.row, Source::height);
  const auto read = [&]<int N>(Index offset, Vec<T, N>) {
    return widened(Source::template read<N>(source, {at.image, at.channel, at.row, at.column + offset},
                                            has_row && is_on_axis(at.column + offset, Source::width)));
  };
  constexpr bool is_dense = !channels_last && Columns::spacing == Across::dilation;
  constexpr int word = is_dense ? Source::word(false, Columns::origin(tile_width) | Source::width) : 1;
  if constexpr (word == 1) {
    UNROLL for (int n = 0; n < Columns::count; ++n) row[n] = read(Columns::offset(n), Vec<T, lanes>{});
  } else {
    constexpr Index first = Columns::offset(0) & -word;
    constexpr int count = (Columns::offset(Columns::count - 1) - first) / word + 1;
    Vec<Real, word> words[count];
    UNROLL for (int i = 0; i < count; ++i) words[i] = read(first + i * word, Vec<T, word>{});
    UNROLL for (int n = 0; n < Columns::count; ++n) {
      row[n][0] = words[(Columns::offset(n) - first) / word][(Columns::offset(n) - first) % word];
    }
  }
}

// Calls visit(i, j, held row, tap across, lane, element) for each position (i, j) of the tile at `corner` and
// each tap that is held. Unless all are, they are those of `tap_row`.
template <class Visit>
DEVICE void for_each_tap(const T* source, Point corner, Index channel, Index tap_row, Visit visit) {
  UNROLL for (int n = 0; n < (holds_all_taps ? Rows::count : 1); ++n) {
    if (holds_all_taps && !Rows::exists(n)) continue;
    const Index source_row = holds_all_taps ? Rows::origin(corner.row) + Rows::offset(n)
                             : backwards    ? Down::in_y(corner.row, tap_row)
                                            : Down::in_x(corner.row, tap_row);
    Lanes row[Columns::count];
    load_row(row, source, {corner.image, channel, source_row, Columns::origin(corner.column)});
    UNROLL for (int i = 0; i < tile_height; ++i) {
      const int held = holds_all_taps ? Rows::tap(i, n) : 0;
      if (held < 0) continue;
      UNROLL for (int e = 0; e < W::width * tile_width * lanes; ++e) {
        const int lane = e % lanes, j = e / lanes % tile_width, tap = e / lanes / tile_width;
        if (Columns::exists(Columns::number(j, tap)))
          visit(i, j, held, tap, lane, row[Columns::number(j, tap)][lane]);
      }
    }
  }
}

// Leaves the rest of `tile` as the image.
DEVICE Point corner_of(Index tile, Index channel) {
  const Index column = take_digit(tile, tiles_across) * tile_width;
  const Index row = take_digit(tile, tiles_down) * tile_height;
  return {tile, channel, row, column};
}

DEVICE bool is_in_image(Point at) {
  return (Tiled::height % tile_height == 0 || at.row < Tiled::height) &&
         (Tiled::width % tile_width == 0 || at.column < Tiled::width);
}

// How many neighbours in a row of the tile move together, and how many such runs it has.
constexpr int run = channels_last ? lanes : gcd(gcd(tile_width, Tiled::width), 16 / sizeof(T));
constexpr int runs = tile_width * lanes / run;
DEVICE Point start_of_run(Point corner, int i, int number) {
  return {corner.image, corner.channel, corner.row + i, corner.column + number * run / lanes};
}

// The passes for y and x.
DEVICE void filter(const Parameters& parameters, const T* source, const T* w) {
  // Neighbouring channels' taps are far apart, so a block turns them around in shared memory.
  constexpr bool stages_taps = channels_last && holds_all_taps && multiplier == 1;
  constexpr int taps = W::height * W::width;
  __shared__ __align__(16) T staged[stages_taps ? taps : 1][block_channels + (lanes > 1 ? lanes : 2)];

  Point corner;
  if constexpr (channels_last) {
    Index block = blockIdx.x;
    const Index first = take_digit(block, channel_blocks) * block_channels;
    corner =
        corner_of(block * block_tiles + threadIdx.x / block_width, first + threadIdx.x % block_width * lanes);
    if constexpr (stages_taps) {
      _Pragma("unroll 16") for (int e = threadIdx.x; e < taps * block_channels; e += threads) {
        const Index channel = least(first + e / taps, W::count - 1);
        staged[e % taps][e / taps] = w[W::offset({channel, 0, e % taps / W::width, e % W::width})];
      }
      __syncthreads();
    }
  } else {
    corner = corner_of(Index(blockIdx.x) * threads + threadIdx.x, 0);
    corner.channel = take_digit(corner.image, Tiled::channels);
  }
  if (corner.image >= Tiled::count || corner.channel >= Tiled::channels) return;

  Real sums[tile_height][tile_width * lanes] = {};
  for (Index copy = 0; copy < (backwards ? multiplier : 1); ++copy) {
    const Index output = backwards ? corner.channel * multiplier + copy : corner.channel;
    _Pragma("unroll 1") for (Index tap_row = 0; tap_row < W::height; tap_row += held_rows) {
      Lanes weights[held_rows][W::width];
      UNROLL for (int tap = 0; tap < held_rows * W::width; ++tap) {
        Lanes& weight = weights[tap / W::width][tap % W::width];
        if constexpr (stages_taps) {
          weight = widened(load<lanes>(&staged[tap][threadIdx.x % block_width * lanes]));
        } else {
          UNROLL for (int lane = 0; lane < lanes; ++lane) weight[lane] =
              widen(w[W::offset({output + lane, 0, tap_row + tap / W::width, tap % W::width})]);
        }
      }
      for_each_tap(source, corner, backwards ? output : output / multiplier, tap_row,
                   [&](int i, int j, int held, int tap, int lane, Real element) {
                     Real& sum = sums[i][j * lanes + lane];
                     sum = fma(weights[held][tap][lane], element, sum);
                   });
    }
  }

  UNROLL for (int i = 0; i < tile_height; ++i) {
    Epilogue<run> epilogues[runs];
    UNROLL for (int n = 0; n < runs; ++n) {
      const Point at = start_of_run(corner, i, n);
      epilogues[n].fetch(parameters, is_in_image(at) ? at : corner);
    }
    UNROLL for (int n = 0; n < runs; ++n) {
      const Point at = start_of_run(corner, i, n);
      if (is_in_image(at)) epilogues[n].finish(parameters, at, &sums[i][n * run]);
    }
  }
}

// A block sums the held taps of its channels, over its part of the tiles in y.
DEVICE void sum_for_weights(const Parameters& parameters, const T* x, const T* y) {
  constexpr int held = held_rows * W::width;
  Index part = blockIdx.x;
  const Index first = take_digit(part, channel_blocks) * block_channels;
  const Index tap_row = take_digit(part, W::height / held_rows);
  const int member = threadIdx.x / block_width;
  const Index output = first + threadIdx.x % block_width * lanes;

  Real sums[lanes * held] = {};
  const Index end = output < W::count ? tiles : 0;
  _Pragma("unroll 1") for (Index tile = part * block_tiles + member; tile < end;
                           tile += parts * block_tiles) {
    const Point corner = corner_of(tile, output);
    Vec<Real, run> d_y[tile_height][runs];
    UNROLL for (int e = 0; e < tile_height * runs; ++e) {
      const Point at = start_of_run(corner, e / runs, e % runs);
      d_y[e / runs][e % runs] = widened(Y::read<run>(y, at, is_in_image(at)));
    }
    for_each_tap(x, corner, output / multiplier, tap_row,
                 [&](int i, int j, int row, int tap, int lane, Real element) {
                   Real& sum = sums[lane * held + row * W::width + tap];
                   sum = fma(d_y[i][(j * lanes + lane) / run][(j * lanes + lane) % run], element, sum);
                 });
  }

  // An odd pitch keeps the threads in different banks.
  constexpr int each = lanes * held;
  __shared__ Real shared[threads][each | 1];
  UNROLL for (int e = 0; e < each; ++e) shared[threadIdx.x][e] = sums[e];
  __syncthreads();
  for (int e = threadIdx.x; e < block_width * each && first + e / held < W::count; e += threads) {
    Real sum = 0;
    _Pragma("unroll 8") for (int other = 0; other < block_tiles; ++other) sum +=
        shared[other * block_width + e / each][e % each];
    put_weight_sum(parameters, part, ((first + e / held) * W::height + tap_row) * W::width + e % held, sum);
  }
}

extern "C" __global__ void __launch_bounds__(threads, resident_blocks)
    convolve(const __grid_constant__ Parameters parameters) {
  await_inputs();
  if constexpr (pass == Pass::y) filter(parameters, input(parameters, 0), input(parameters, 1));
  if constexpr (pass == Pass::x) filter(parameters, input(parameters, 1), input(parameters, 0));
  if constexpr (pass == Pass::w) sum_for_weights(parameters, input(parameters, 0), input(parameters, 1));
}
