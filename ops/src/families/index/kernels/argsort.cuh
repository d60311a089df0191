// The positions of the first elements of each line in sorted order. Blocks sort short runs, and then passes
// merge them. No run keeps more entries than the result has, so a top-k reads its input once and little else.
#pragma once

#include "index/kernels/runs.cuh"
#include "index/kernels/sort.cuh"

// Bits whose order as an unsigned number is that of the values.
template <class T>
DEVICE u64 ordered_bits(T value) {
  constexpr u64 top = 1ull << (8 * sizeof(T) - 1), all = top | (top - 1);
  if constexpr (is_float<T> || is_half<T>) {
    const u64 bits = bit_cast<Conditional<sizeof(T) == 8, u64, Word<sizeof(T)>>>(value);
    if (widen(value) != widen(value)) return all;
    return bits > top ? ~bits & all : bits | top;
  } else if constexpr (same_type<T, u8> || same_type<T, boolean>) {
    return value;
  } else {
    return (u64(value) + top) & all;
  }
}

// A key of `KeyBits` above a position.
template <class Bits, int KeyBits>
struct PackedEntry {
  static constexpr int position_bits = 8 * sizeof(Bits) - KeyBits;
  Bits bits;

  static DEVICE PackedEntry of(u64 key, u64 position) { return {Bits(key << position_bits | position)}; }
  static DEVICE PackedEntry last() { return {Bits(~0ull)}; }
  DEVICE i64 position() const { return bits & ((1ull << position_bits) - 1); }
  DEVICE bool operator<(PackedEntry other) const { return bits < other.bits; }
};

struct alignas(16) WideEntry {
  u64 key, at;

  static DEVICE WideEntry of(u64 key, u64 position) { return {key, position}; }
  static DEVICE WideEntry last() { return {~0ull, ~0ull}; }
  DEVICE i64 position() const { return at; }
  DEVICE bool operator<(WideEntry other) const {
    return (key < other.key) | ((key == other.key) & (at < other.at));
  }
};

// `P` gives the sizes, types and strides.
template <class P>
struct Argsort {
  using Entry = typename P::Entry;
  using Integer = typename P::Integer;

  const typename P::In* in;
  i64* out;
  const Entry* from;
  Entry* to;
  snug::indexing::Runs before, after;

  // Makes `entry` number `place` of a run after this pass. A line of one run is the result.
  DEVICE void put(Entry entry, Integer line, Integer run, Integer place) const {
    if (place >= after.size) return;
    if (after.count == 1) {
      out[P::out_start(line) + i64(place) * P::out_stride] = entry.position();
    } else {
      to[line * Integer(after.per_line) + run * Integer(after.size) + place] = entry;
    }
  }

  // A block takes a tile of several runs if lines are short.
  DEVICE void sort_runs() const {
    constexpr Integer runs = (P::length + P::run - 1) / P::run;
    __shared__ Entry tile[P::tile];
    const auto for_own_entries = [&](auto work) {
      UNROLL for (int half = 0; half < 2; ++half) {
        const int i = threadIdx.x + half * P::tile / 2;
        const Integer number = Integer(blockIdx.x) * (P::tile / P::run) + i / P::run;
        const Integer line = number / runs, run = number % runs, position = run * P::run + i % P::run;
        work(i, line, run, position, line < P::lines && position < P::length);
      }
    };
    for_own_entries([&](int i, Integer line, Integer, Integer position, bool exists) {
      tile[i] = Entry::last();
      if (!exists) return;
      const u64 key = ordered_bits(in[P::in_start(line) + i64(position) * P::in_stride]);
      tile[i] = Entry::of(P::descending ? ~key : key, position);
    });
    sort_in_block<P::run>(tile);
    for_own_entries([&](int i, Integer line, Integer run, Integer, bool exists) {
      if (exists) put(tile[i], line, run, i % P::run);
    });
  }

  // Each thread places one entry among those of `P::ways` neighbouring runs.
  DEVICE void merge() const {
    const Integer i = Integer(blockIdx.x) * blockDim.x + threadIdx.x;
    const Integer per_line = before.per_line, size = before.size;
    const Integer line = i / per_line, at = i % per_line, run = at / size;
    if (line >= P::lines) return;
    const Integer first = run / P::ways * P::ways * size;
    const auto size_of = [&](int which) { return min(size, per_line - first - which * size); };
    const Entry entry = from[i];
    const Integer below = count_below<P::ways>(entry, run % P::ways, from + (i - at + first), size, size_of);
    put(entry, line, run / P::ways, at % size + below);
  }
};
