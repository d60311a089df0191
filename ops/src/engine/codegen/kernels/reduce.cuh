// Reductions, as a state with an identity and a merge, and how the threads of a row combine their states.
#pragma once

#include "codegen/kernels/extremes.cuh"
#include "codegen/kernels/math.cuh"
#include "codegen/kernels/warp_rows.cuh"

template <class T>
struct Sum {
  using State = T;
  static DEVICE T identity() { return cast<T>(0); }
  static DEVICE T merge(T a, T b) { return T(wrap(a) + wrap(b)); }
};

template <class T>
struct Prod {
  using State = T;
  static DEVICE T identity() { return cast<T>(1); }
  static DEVICE T merge(T a, T b) { return T(wrap(a) * wrap(b)); }
};

template <class T, bool Largest>
struct Extreme {
  using State = T;
  static DEVICE T identity() { return Largest ? lowest<T>() : highest<T>(); }
  static DEVICE bool beats(T a, T b) { return (Largest ? a > b : a < b) || a != a; }
  // fmax and fmin put -0 below 0, so the order of the merges changes no bit.
  static DEVICE T merge(T a, T b) {
    if constexpr (same_type<T, f32> && has_extreme_or_nan) {
      return extreme_or_nan<Largest>(a, b);
    } else if constexpr (is_float<T>) {
      return a != a || b != b ? a + b : Largest ? fmax(a, b) : fmin(a, b);
    } else {
      return beats(a, b) ? a : b;
    }
  }
};

template <class T, bool Largest>
struct PositionOfExtreme {
  struct State {
    T value;
    i64 position;

    // As for c64: with the implicit one, NVRTC 13 never finishes.
    DEVICE State& operator=(const State& other) {
      value = other.value;
      position = other.position;
      return *this;
    }
  };
  static DEVICE State identity() { return {Extreme<T, Largest>::identity(), highest<i64>()}; }
  // For values in the order of their positions, which a small number `place` stands for. It must start as
  // that of the first.
  static DEVICE void add(T& best, u32& best_place, T x, u32 place) {
    const bool wins = !(Largest ? x <= best : x >= best) && best == best;
    best = wins ? x : best;
    best_place = wins ? place : best_place;
  }
  static DEVICE State merge(State a, State b) {
    const bool a_beats = Extreme<T, Largest>::beats(a.value, b.value);
    const bool b_beats = Extreme<T, Largest>::beats(b.value, a.value);
    const bool keeps_a = a_beats == b_beats ? a.position < b.position : a_beats;
    return {keeps_a ? a.value : b.value, keeps_a ? a.position : b.position};
  }
};

template <class T>
using Max = Extreme<T, true>;
template <class T>
using Min = Extreme<T, false>;
template <class T>
using ArgMax = PositionOfExtreme<T, true>;
template <class T>
using ArgMin = PositionOfExtreme<T, false>;

// The sum of squared distances from the mean, in one pass. The mean is kept as a value near it and the
// distance from there, so that its rounding does not count however far it is from 0.
template <class T>
struct Deviance {
  struct alignas(16) State {
    T count, origin, mean, deviance;

    DEVICE State& operator=(const State& other) {
      count = other.count, origin = other.origin, mean = other.mean, deviance = other.deviance;
      return *this;
    }
  };
  static DEVICE State identity() { return {0, 0, 0, 0}; }

  // Welford's update. `before` is the count so far, which the compiler knows, so that nothing is divided.
  static DEVICE State add(State a, T x, int before) {
    const T count = before + 1, origin = before == 0 ? x : a.origin, distance = x - origin - a.mean;
    return {count, origin, fma(distance, 1 / count, a.mean),
            fma(distance * (before / count), distance, a.deviance)};
  }

  // Without the branch of a division, which would keep a thread's rows from overlapping.
  static DEVICE T reciprocal(T count) {
    const T rough = rsqrt(count) * rsqrt(count);
    return fma(fma(-count, rough, T(1)), rough, rough);
  }

  // Chan's, in a form that gives the same bits for (b, a): the threads of a row must agree.
  static DEVICE State merge(State a, State b) {
    const T count = a.count + b.count, share = reciprocal(fmax(count, T(1)));
    const T base = a.count == b.count ? fmin(a.origin, b.origin) : a.count > b.count ? a.origin : b.origin;
    const T to_a = a.origin - base + a.mean, to_b = b.origin - base + b.mean;
    const T mean = to_a * (a.count * share) + to_b * (b.count * share), origin = base + mean;
    const T between = (to_a - to_b) * (a.count * b.count * share) * (to_a - to_b);
    return {count, origin, mean - (origin - base), a.deviance + b.deviance + between};
  }

  // NaN if any value was not finite.
  static DEVICE T result(State a) { return a.deviance + a.mean * 0; }
};

// Gives each of a row's `count` threads, which are `step` apart, the merge of all their states, always in the
// same order. The whole block must call it. It uses the start of dynamic shared memory: a state for each
// thread, or for each warp if `step` is 1. Its loops unroll where the two are constants.
template <class Reduction>
DEVICE typename Reduction::State merge_row(typename Reduction::State state, u32 count, u32 step) {
  const u32 span = count * step;
  UNROLL for (u32 mask = 1; mask < 32; mask *= 2) {
    if (mask >= step && mask < span) state = Reduction::merge(state, shuffle_xor(state, mask));
  }
  if (count > 1 && span > 32) {
    const u32 threads_per_slot = step == 1 ? 32 : 1;
    const u32 gap = step > 32 ? step : 32;
    auto* slots = dynamic_shared<typename Reduction::State>();
    __syncthreads();  // An earlier merge may still be reading.
    if (threadIdx.x % threads_per_slot == 0) slots[threadIdx.x / threads_per_slot] = state;
    __syncthreads();
    const u32 first = threadIdx.x / span * span + threadIdx.x % step;
    state = slots[first / threads_per_slot];
    UNROLL for (u32 next = gap; next < span; next += gap) {
      state = Reduction::merge(state, slots[(first + next) / threads_per_slot]);
    }
  }
  return state;
}

// The same for a `step` of 1 and a `Count` of several warps, whose states take so long to merge that it pays
// to do so in a tree. With a count that is a parameter, NVRTC 13 never finishes this.
template <class Reduction, u32 Count>
DEVICE typename Reduction::State merge_row_in_tree(typename Reduction::State state) {
  constexpr u32 warps = Count / 32, width = warps > 16 ? 32 : warps > 8 ? 16 : warps > 4 ? 8 : 4;
  state = merge_row<Reduction>(state, 32, 1);
  auto* slots = dynamic_shared<typename Reduction::State>() + threadIdx.x / Count * width;
  const u32 own = threadIdx.x % Count;
  __syncthreads();
  if (own % 32 == 0) slots[own / 32] = state;
  if (own >= warps && own < width) slots[own] = Reduction::identity();
  __syncthreads();
  return merge_row<Reduction>(slots[own % width], width, 1);
}

// The same for threads that each have `Lanes` rows, in a block of `count * step`. The threads share the
// merges out instead of all repeating them. It uses shared memory for every state.
template <class Reduction, int Lanes>
DEVICE void merge_rows(Vec<typename Reduction::State, Lanes>& states, u32 count, u32 step) {
  if (count == 1) return;
  const int rows = step * Lanes, threads = step * count;
  auto* slots = dynamic_shared<typename Reduction::State>();
  const int first_row = threadIdx.x % step;
  __syncthreads();
  UNROLL for (int l = 0; l < Lanes; ++l) slots[threadIdx.x / step * rows + l * step + first_row] = states[l];
  UNROLL for (int parts = count / 2; parts > 0; parts /= 2) {
    const int half = parts * rows;
    __syncthreads();
    UNROLL for (int start = 0; start < half; start += threads) {
      const int i = start + threadIdx.x;
      if (i < half) slots[i] = Reduction::merge(slots[i], slots[i + half]);
    }
  }
  __syncthreads();
  UNROLL for (int l = 0; l < Lanes; ++l) states[l] = slots[l * step + first_row];
}
