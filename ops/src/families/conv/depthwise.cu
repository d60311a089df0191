// Passes in which each output sees one channel. Memory is their limit. A thread takes a run of neighbouring
// positions in one row, so that an element which several of them need is read once.
//
// The host also defines `threads`, `run`, and for the weights' pass `block_outputs`.

#include "conv/weight_sums.cuh"

using Sum = Wide<T>;
constexpr Index multiplier = Y::channels / X::channels;

// Calls visit(i, tap, element) for each position i of a run and each tap across, with the element of `row`
// that the tap ties to that position. The run is in y and the row in x, or the reverse if Backwards.
template <bool Backwards, class Visit>
DEVICE void for_each_tap(const T* row, Index first, Visit visit) {
  using Source = Conditional<Backwards, Y, X>;
  constexpr Index reach = (W::width - 1) * Across::dilation;
  constexpr Index span = (run - 1) * Across::stride + reach + 1;
  const Index start = Backwards ? first + Across::padding - reach : first * Across::stride - Across::padding;

  if ((!Backwards || Across::stride == 1) && start >= 0 && start + span <= Source::width) {
    // With no checks and constant offsets, the compiler merges the reads of one element.
    const T* window = row + start * Source::column_stride;
    UNROLL for (int e = 0; e < run * W::width; ++e) {
      const int i = e % run, tap = e / run;
      const Index distance = i * Across::stride + (Backwards ? W::width - 1 - tap : tap) * Across::dilation;
      visit(i, tap, widen(window[distance * Source::column_stride]));
    }
    return;
  }
  UNROLL for (int e = 0; e < run * W::width; ++e) {
    const int i = e % run, tap = e / run;
    const Index column = Backwards ? Across::in_y(first + i, tap) : Across::in_x(first + i, tap);
    if (column >= 0 && first + i < (Backwards ? X::width : Y::width)) {
      visit(i, tap, widen(row[column * Source::column_stride]));
    }
  }
}

template <class Of>
constexpr Index runs_in_row = (Of::width + run - 1) / run;

template <class Of>
constexpr bool runs_are_vectors = Of::column_stride == 1 && Of::row_alignment * sizeof(T) >= 16;

template <class Of>
DEVICE Vec<T, run> load_run(const T* row, Index first) {
  if (runs_are_vectors<Of> && first + run <= Of::width) return load<run>(row + first);
  Vec<T, run> values = {};
  UNROLL for (int i = 0; i < run; ++i) {
    if (first + i < Of::width) values[i] = row[(first + i) * Of::column_stride];
  }
  return values;
}

template <class Of>
DEVICE void store_run(T* row, Index first, const Vec<T, run>& values) {
  if (runs_are_vectors<Of> && first + run <= Of::width) return store(row + first, values);
  UNROLL for (int i = 0; i < run; ++i) {
    if (first + i < Of::width) row[(first + i) * Of::column_stride] = values[i];
  }
}

// The passes for y and x.
template <bool Backwards>
DEVICE void filter(T* target, const T* source, const T* w) {
  using Target = Conditional<Backwards, X, Y>;
  using Source = Conditional<Backwards, Y, X>;
  Index image = Index(blockIdx.x) * threads + threadIdx.x;
  Index channel = channels_last ? take_digit(image, Target::channels) : 0;
  const Index first = take_digit(image, runs_in_row<Target>) * run;
  const Index row = take_digit(image, Target::height);
  if (!channels_last) channel = take_digit(image, Target::channels);
  if (image >= Target::count) return;

  Vec<Sum, run> sums = {};
  for (Index copy = 0; copy < (Backwards ? multiplier : 1); ++copy) {
    const Index output = Backwards ? channel * multiplier + copy : channel;
    for (Index tap_row = 0; tap_row < W::height; ++tap_row) {
      const Index source_row = Backwards ? Down::in_y(row, tap_row) : Down::in_x(row, tap_row);
      if (source_row < 0) continue;
      const T* taps = w + W::offset(output, 0, tap_row, 0);
      for_each_tap<Backwards>(
          source + Source::offset(image, Backwards ? output : output / multiplier, source_row, 0), first,
          [&](int i, int tap, Sum element) { sums[i] += widen(taps[tap * W::column_stride]) * element; });
    }
  }
  Vec<T, run> rounded;
  UNROLL for (int i = 0; i < run; ++i) rounded[i] = cast<T>(sums[i]);
  store_run<Target>(target + Target::offset(image, channel, row, 0), first, rounded);
}

// A block sums one row of taps for `block_outputs` outputs, over its part of the runs in y.
DEVICE void sum_for_weights(const T* x, T* w, const T* y, Sum* partial) {
  constexpr int team = threads / block_outputs;
  Index part = blockIdx.x;
  const Index output = take_digit(part, (W::count + block_outputs - 1) / block_outputs) * block_outputs +
                       threadIdx.x % block_outputs;
  const Index tap_row = take_digit(part, W::height);
  const int member = threadIdx.x / block_outputs;

  Vec<Sum, W::width> sums = {};
  const Index end = output < W::count ? Y::count * Y::height * runs_in_row<Y> : 0;
  for (Index at = part * team + member; at < end; at += parts * team) {
    Index image = at;
    const Index first = take_digit(image, runs_in_row<Y>) * run;
    const Index row = take_digit(image, Y::height);
    const Index source_row = Down::in_x(row, tap_row);
    if (source_row < 0) continue;
    const auto d_y = load_run<Y>(y + Y::offset(image, output, row, 0), first);
    for_each_tap<false>(x + X::offset(image, output / multiplier, source_row, 0), first,
                        [&](int i, int tap, Sum element) { sums[tap] += widen(d_y[i]) * element; });
  }

  __shared__ Sum shared[threads];
  UNROLL for (int tap = 0; tap < W::width; ++tap) {
    for (int half = team / 2; half > 0; half /= 2) {
      __syncthreads();
      shared[threadIdx.x] = sums[tap];
      __syncthreads();
      if (member < half) sums[tap] += shared[threadIdx.x + half * block_outputs];
    }
    if (member == 0 && output < W::count) {
      put_weight_sum(w, partial, part, (output * W::height + tap_row) * W::width + tap, sums[tap]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(threads) convolve(T* x, T* w, T* y, Sum* partial) {
  await_inputs();
  if constexpr (pass == Pass::y) filter<false>(y, x, w);
  if constexpr (pass == Pass::x) filter<true>(x, y, w);
  if constexpr (pass == Pass::w) sum_for_weights(x, w, y, partial);
}
