// Many products with a few terms each, such as a batch of small matrices, or points times a rotation. Memory
// is the limit, and a tile would be mostly padding. So the result is written as an elementwise kernel would
// write it: a thread computes a run of its elements, and L1 serves what neighbouring threads read alike.
#pragma once

#include "gemm/kernels/panel.cuh"

// `Count` elements. They are one access if they are contiguous, and aligned because the operand's first
// element and all its other strides are.
template <int Count, i64 Stride, i64 Alignment, class T>
DEVICE Vec<T, Count> load_run(const T* from) {
  constexpr i64 bytes = Count * sizeof(T);
  if constexpr (Stride == 1 && (Count & (Count - 1)) == 0 && Alignment % (bytes < 16 ? bytes : 16) == 0) {
    return load<Count>(from);
  } else {
    Vec<T, Count> run;
    UNROLL for (int i = 0; i < Count; ++i) run[i] = from[i * Stride];
    return run;
  }
}

// A thread has `P::run` consecutive elements of a dense result.
template <class P>
DEVICE void multiply(const ByRole<void*>& operands) {
  using Sum = typename P::Sum;
  using Index = typename P::Index;
  constexpr Axes axes = P::axes();
  constexpr Index m = axes.m().size, n = axes.n().size, count = m * n * axes.batches();
  constexpr int terms = axes.k().size, run = P::run;
  // The elements that are sure to be in one column.
  constexpr int rows = m % run == 0 ? run : m % 4 == 0 && run > 4 ? 4 : m % 2 == 0 && run > 2 ? 2 : 1;

  const Index first = (Index(blockIdx.x) * threads + threadIdx.x) * run;
  Vec<typename P::Result, run> results;
  UNROLL for (int i = 0; i < run; i += rows) {
    const Index element = min(first + i, count - rows), row = element % m, column = element / m % n;
    const ByRole<i64> starts = axes.starts(element / m / n);
    const auto* a =
        static_cast<const typename P::Left*>(operands[left]) + starts[left] + row * axes.m().stride[left];
    const auto b = load_run<terms, axes.k().stride[right], P::right_alignment>(
        static_cast<const typename P::Right*>(operands[right]) + starts[right] +
        column * axes.n().stride[right]);
    Sum sums[rows] = {};
    UNROLL for (int k = 0; k < terms; ++k) {
      const auto line =
          load_run<rows, axes.m().stride[left], P::left_alignment>(a + k * axes.k().stride[left]);
      UNROLL for (int j = 0; j < rows; ++j) sums[j] = sums[j] + cast<Sum>(line[j]) * cast<Sum>(b[k]);
    }
    UNROLL for (int j = 0; j < rows; ++j) results[i + j] =
        finished<P>(sums[j], operands, {axes, starts, i64(row + j), i64(column)});
  }

  auto* const to = static_cast<typename P::Result*>(operands[result]) + first;
  if (first + run <= count) return store(to, results);
  UNROLL for (int i = 0; i < run; ++i) {
    if (first + i < count) to[i] = results[i];
  }
}
