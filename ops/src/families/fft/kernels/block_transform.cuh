// Transforms of rows that fit in shared memory. A block loads a tile of rows through the prologue, runs the
// stages of a self-sorting (Stockham) transform on them in place, and stores them through the epilogue. So
// memory is crossed once, in its own order, whatever the strides.
//
// The preamble defines:
//   size, is_real, is_inverse        the transform
//   halved                           whether a real row goes as a complex one of half its size
//   given                            how many of the input's elements are used
//   tile_rows, threads, pitch        the last is the distance between rows in shared memory
//   loads_rows, stores_rows          whether that operand's rows are closer than a row's elements
//   roots                            the stages' twiddles, after those of a halved transform
//   sides::read, sides::write        the prologue and the epilogue. A halved row's samples go in pairs
#pragma once

#include "fft/kernels/butterfly.cuh"

namespace fft {

constexpr int points = halved ? size / 2 : size;
constexpr int bins = is_real ? size / 2 + 1 : size;

// With that many rows, neighbouring threads take neighbouring rows, and an odd pitch keeps them in different
// banks. Otherwise gaps do, where the first stage's stride is even.
constexpr bool spreads_rows = tile_rows % 16 == 0;
constexpr bool has_gaps = !spreads_rows && (points & (points - 1)) == 0;
constexpr unsigned padded(unsigned index) { return has_gaps ? index + index / 16 : index; }
static_assert(padded(halved && is_inverse ? points : points - 1) < pitch);

// padded(first + i * Step), in a form whose second part is an immediate offset.
template <int Step, int Count>
DEVICE unsigned padded_run(unsigned first, int i) {
  return Step % 16 == 0 || Step * Count <= 16 ? padded(first) + padded(i * Step) : padded(first + i * Step);
}

// The inverse transform is the forward one between two exchanges of the parts.
DEVICE Complex turned(Complex a) { return {is_inverse ? a.im : a.re, is_inverse ? a.re : a.im}; }

// Calls visit(turn, row, column) for this thread's share of a tile.
template <int Columns, bool AlongRows>
struct Share {
  static constexpr int turns = (tile_rows * Columns + threads - 1) / threads;

  template <class Visit>
  static DEVICE void for_each(Visit visit) {
    constexpr unsigned length = AlongRows ? tile_rows : Columns;
    UNROLL for (int turn = 0; turn < turns; ++turn) {
      const unsigned index = turn * threads + threadIdx.x;
      // The first two forms show the compiler what stays the same from turn to turn.
      const unsigned line = threads % length == 0   ? turn * (threads / length) + threadIdx.x / length
                            : length % threads == 0 ? turn * threads / length
                                                    : index / length;
      const unsigned item = threads % length == 0 ? threadIdx.x % length : index - line * length;
      if ((turn + 1) * threads <= tile_rows * Columns || index < tile_rows * Columns)
        visit(turn, AlongRows ? item : line, AlongRows ? line : item);
    }
  }
};

// The same on the way to or from memory. If few threads are then idle, each keeps one column, and so one
// twiddle, one sample of a window, and addresses that differ by constants. A real inverse has neither, and
// loses.
template <int Columns, bool AlongRows, class Visit>
DEVICE void for_each_element(Visit visit) {
  constexpr int at_once = threads / Columns;
  if constexpr (!AlongRows && !(is_real && is_inverse) && threads % Columns != 0 &&
                8 * at_once * Columns >= 7 * threads) {
    const unsigned first = at_once == 1 ? 0 : threadIdx.x / Columns, column = threadIdx.x - first * Columns;
    if (threadIdx.x >= at_once * Columns) return;
    UNROLL for (int row = 0; row < tile_rows; row += at_once) {
      if (row + at_once <= tile_rows || row + first < tile_rows) visit(row + first, column);
    }
  } else {
    Share<Columns, AlongRows>::for_each([&](int, unsigned row, unsigned column) { visit(row, column); });
  }
}

// cos(2 pi n / Radix), and the sine.
template <int Radix>
struct Roots {
  Real cosine[Radix], sine[Radix];

  static constexpr double cosine_of(double turns) {
    if (turns < 0) turns = -turns;
    if (turns > 0.5) turns = 1 - turns;
    return turns > 0.25 ? -constant_cosine(0.5 - turns) : constant_cosine(turns);
  }
  constexpr Roots() : cosine(), sine() {
    for (int n = 0; n < Radix; ++n) {
      cosine[n] = cosine_of(1.0 * n / Radix);
      sine[n] = cosine_of(1.0 * n / Radix - 0.25);
    }
  }
};

// Inputs r and Radix - r meet conjugate roots, so their sum and their difference halve the products.
template <int Radix>
DEVICE void odd_transform(const Complex* in, Complex* out) {
  constexpr Roots<Radix> of;
  out[0] = in[0];
  UNROLL for (int r = 1; r <= Radix / 2; ++r) out[0] = out[0] + (in[r] + in[Radix - r]);
  UNROLL for (int k = 1; k <= Radix / 2; ++k) {
    Complex even = in[0], odd = {};
    UNROLL for (int r = 1; r <= Radix / 2; ++r) {
      const Complex sum = in[r] + in[Radix - r], difference = in[r] - in[Radix - r];
      const Real cosine = of.cosine[r * k % Radix], sine = of.sine[r * k % Radix];
      even = {fma(cosine, sum.re, even.re), fma(cosine, sum.im, even.im)};
      odd = {fma(sine, difference.re, odd.re), fma(sine, difference.im, odd.im)};
    }
    out[k] = even + times_minus_i(odd);
    out[Radix - k] = even - times_minus_i(odd);
  }
}

// Point `k` of the first stage's input, from the bins of a real row. They are turned already.
DEVICE Complex from_bins(const Complex* row, unsigned k) {
  if constexpr (halved) {
    const Complex own = row[padded(k)], mirror = row[padded(points - k)], other = {-mirror.re, mirror.im};
    return multiply_add(times_minus_i(own - other), roots[k], own + other);
  } else {
    const Complex bin = row[padded(k < bins ? k : size - k)];
    return {k < bins ? bin.re : -bin.re, bin.im};
  }
}

// Element `k` of the result. The bins of a halved row come from the transform of its pairs, and are doubled.
DEVICE Complex result_at(const Complex* row, unsigned k) {
  if constexpr (!halved || is_inverse) return turned(row[padded(k)]);
  const Complex own = row[padded(k == points ? 0 : k)],
                other = conjugate(row[padded(k == 0 ? 0 : points - k)]);
  return multiply_add(times_minus_i(own - other), roots[k], own + other);
}

// The stages from one of Radix on, after earlier ones have made runs of Done finished points.
template <int Done, int Radix, int... Rest>
DEVICE void run_stages(Complex* tile, const Complex* twiddles) {
  constexpr int count = points / Radix;
  constexpr int powers = Radix % 2 == 0 ? log2_of(Radix) : Radix - 1;
  using Butterflies = Share<count, spreads_rows>;

  Complex out[Butterflies::turns][Radix];
  Butterflies::for_each([&](int turn, unsigned row, unsigned j) {
    Complex in[Radix], w[powers] = {};
    UNROLL for (int r = 0; r < Radix; ++r) {
      if constexpr (Done == 1 && is_real && is_inverse) {
        in[r] = from_bins(tile + row * pitch, j + r * count);
      } else {
        in[r] = tile[row * pitch + padded_run<count, Radix>(j, r)];
      }
    }
    UNROLL for (int p = 0; p < (Done > 1 ? powers : 0); ++p) w[p] = twiddles[p * Done + j % Done];
    if constexpr (Radix % 2 == 0) {
      small_transform<Radix, (Done > 1)>(in, out[turn], w);
    } else {
      UNROLL for (int r = 1; r < (Done > 1 ? Radix : 0); ++r) in[r] = in[r] * w[r - 1];
      odd_transform<Radix>(in, out[turn]);
    }
  });
  // The last stage writes where it has read.
  if (sizeof...(Rest) > 0) __syncthreads();
  Butterflies::for_each([&](int turn, unsigned row, unsigned j) {
    const unsigned first = j / Done * (Done * Radix) + j % Done;
    UNROLL for (int k = 0; k < Radix; ++k) tile[row * pitch + padded_run<Done, Radix>(first, k)] =
        out[turn][k];
  });
  __syncthreads();
  if constexpr (sizeof...(Rest) > 0)
    run_stages<Done * Radix, Rest...>(tile, twiddles + (Done > 1 ? powers * Done : 0));
}

template <class Index, int... Radices>
DEVICE void transform_tile(const Parameters& parameters, Index rows, Real scale) {
  Complex* tile = dynamic_shared<Complex>();
  const Index first = Index(blockIdx.x) * tile_rows;
  const unsigned last = rows - first < tile_rows ? rows - first - 1 : tile_rows - 1;
  await_inputs();

  // Loads past the end are clamped and not skipped, so that all of them can be in flight together.
  constexpr bool reads_pairs = halved && !is_inverse;
  constexpr unsigned loaded = is_inverse ? bins : points, present = reads_pairs ? given / 2 : given;
  for_each_element<loaded, loads_rows>([&](unsigned row, unsigned column) {
    const bool is_given = present == loaded || column < present;
    const auto values = sides::read(parameters, first + (row < last ? row : last),
                                    is_given ? column * (reads_pairs ? 2 : 1) : 0);
    Complex value = {values[0].re, reads_pairs ? values[reads_pairs].re : values[0].im};
    if (is_real && is_inverse && (column == 0 || 2 * column == size)) value.im = 0;
    tile[row * pitch + padded(column)] = turned({is_given ? value.re : 0, is_given ? value.im : 0});
  });
  __syncthreads();

  run_stages<1, Radices...>(tile, roots + (halved ? bins : 0));

  for_each_element<is_inverse ? points : bins, stores_rows>([&](unsigned row, unsigned column) {
    if (row > last) return;
    const Complex value = result_at(tile + row * pitch, column);
    const Real factor = reads_pairs ? scale / 2 : scale;
    const c64 values[2] = {{value.re * factor, value.im * factor}, {value.im * factor, 0}};
    sides::write(parameters, first + row, halved && is_inverse ? 2 * column : column, values);
  });
}

}  // namespace fft
