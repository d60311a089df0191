// Running sums. A line is cut into segments, and a group of lanes in one warp walks each segment, so that no
// thread waits for another warp and the order of the additions is fixed.
#pragma once

#include "jit/kernels/prelude.cuh"

// Each lane's sum of the group's values up to its own, and the sum of them all.
template <class Sum>
struct GroupScan {
  Sum prefix, total;
};

template <int Lanes, class Sum>
DEVICE GroupScan<Sum> scan_group(Sum value) {
  GroupScan<Sum> scan{value, value};
  UNROLL for (int half = 1; half < Lanes; half *= 2) {
    const Sum other = shuffle_xor(scan.total, half);
    if (threadIdx.x & half) scan.prefix = other + scan.prefix;
    scan.total = scan.total + other;
  }
  return scan;
}

// This thread's part in the segments that `P` describes. Every thread takes the same steps, those past the
// end on zeros, since a shuffle needs the whole warp.
template <class P>
struct Walker {
  using Sum = typename P::Sum;

  // Segments are numbered with the line varying fastest.
  const u64 segment = (u64(blockIdx.x) * P::threads + threadIdx.x) / P::lanes;
  const u64 line = segment % P::lines;
  const i64 first = i64(segment / P::lines) * P::segment_length + threadIdx.x % P::lanes;

  // Calls `visit(position, value)` on this lane's elements in order.
  template <class Visit>
  DEVICE void walk(const typename P::In* in, Visit visit) const {
    in += P::in_start(line);
    for (i64 done = 0; done < P::segment_length; done += P::batch * P::lanes) {
      Sum values[P::batch];
      UNROLL for (int i = 0; i < P::batch; ++i) {
        const i64 position = first + done + i * P::lanes;
        values[i] = position < P::length ? cast<Sum>(in[position * P::in_stride]) : Sum{};
      }
      UNROLL for (int i = 0; i < P::batch; ++i) visit(first + done + i * P::lanes, values[i]);
    }
  }
};

template <class P>
DEVICE void sum_segments(const typename P::In* in, typename P::Sum* totals) {
  using Sum = typename P::Sum;
  const Walker<P> walker;
  Sum sum{};
  walker.walk(in, [&](i64, Sum value) { sum = sum + value; });
  sum = scan_group<P::lanes>(sum).total;
  if (walker.first < P::length && threadIdx.x % P::lanes == 0) totals[walker.segment] = sum;
}

// `totals` holds the running sums of the segments' totals, if a line has several segments.
template <class P>
DEVICE void scan_segments(const typename P::In* in, typename P::Out* out, const typename P::Sum* totals) {
  using Sum = typename P::Sum;
  const Walker<P> walker;
  out += P::out_start(walker.line);
  // Kept apart from the running sum, whose small terms a large start would absorb.
  const Sum start =
      walker.segment >= P::lines && walker.first < P::length ? totals[walker.segment - P::lines] : Sum{};
  Sum running{};
  walker.walk(in, [&](i64 position, Sum value) {
    const GroupScan<Sum> scan = scan_group<P::lanes>(value);
    if (position < P::length)
      out[position * P::out_stride] = cast<typename P::Out>(start + (running + scan.prefix));
    running = running + scan.total;
  });
}
