// Writes and adds slices at indices. Where the order matters, the indices are sorted first, which puts those
// that name one slice side by side, so that one thread can own each element of it.
#pragma once

#include "index/kernels/sort.cuh"

// An index, counted from the front or -1 if it is bad, and its position among the indices.
template <class Integer>
struct alignas(2 * sizeof(Integer)) Entry {
  Integer slice, position;

  static DEVICE Entry last() { return {largest_signed<Integer>, largest_signed<Integer>}; }
  DEVICE bool operator<(Entry other) const {
    return slice != other.slice ? slice < other.slice : position < other.position;
  }
};

// Sorts this block's run of `Run` entries, a power of two.
template <class Entry, i64 Count, int Run, class Make>
DEVICE void sort_run(Entry* sorted, Make make_entry) {
  __shared__ Entry run[Run];
  const i64 first = i64(blockIdx.x) * Run;
  for (int i = threadIdx.x; i < Run; i += blockDim.x)
    run[i] = first + i < Count ? make_entry(first + i) : Entry::last();
  sort_in_block<Run>(run);
  for (int i = threadIdx.x; i < Run && first + i < Count; i += blockDim.x) sorted[first + i] = run[i];
}

// Merges neighbouring sorted runs of `run` entries, a power of two. Each thread places one entry.
template <i64 Count, class Entry>
DEVICE void merge_runs(const Entry* from, Entry* to, i64 run) {
  const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= Count) return;
  const Entry entry = from[i];
  const i64 first = i & -(2 * run);
  const auto size_of = [&](int which) { return min(run, Count - first - which * run); };
  to[(i & ~run) + count_below<2>(entry, (i & run) != 0, from + first, run, size_of)] = entry;
}

// One struct for every kernel. `P` gives the sizes, types and strides.
template <class P>
struct Scatter {
  using Element = typename P::Element;
  using Integer = typename P::Integer;
  using Sum = typename P::Sum;
  using Sorted = Entry<Integer>;

  const typename P::Index* indices;
  const typename P::Value* values;
  Element* target;
  Sorted* sorted;
  Sum* chunk_sums;
  IndexFault* fault;

  DEVICE Sorted entry_at(i64 position) const {
    return {Integer(checked_index(indices[P::index_offset(position)], P::bound, P::op, fault)),
            Integer(position)};
  }
  // One index needs no sorting, and that is how a cache is written at each step of decoding.
  DEVICE Sorted ranked(i64 rank) const { return P::count == 1 ? entry_at(0) : sorted[rank]; }

  DEVICE typename P::Value value(i64 position, i64 element) const {
    return values[P::value_start(position) + P::value_offset(element)];
  }
  DEVICE Element& slot(i64 slice, i64 element) const {
    return target[slice * P::slice_stride + P::target_offset(element)];
  }

  // Calls `work(item, element)` for this thread's pair, with neighbouring threads near each other in memory.
  template <i64 Items, class Work>
  static DEVICE void with_own_pair(Work work) {
    using Unsigned = Conditional<(Items * P::width < (1ll << 31)), u32, u64>;
    constexpr Unsigned items = Items, width = P::width;
    const Unsigned i = Unsigned(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= items * width) return;
    P::slices_are_nearer ? work(i % items, i / items) : work(i / width, i % width);
  }

  DEVICE void add_atomically() const {
    with_own_pair<P::count>([&](i64 position, i64 element) {
      using Atom = Conditional<same_type<Element, i64>, u64, Element>;
      const i64 slice = entry_at(position).slice;
      if (slice >= 0)
        atomicAdd(reinterpret_cast<Atom*>(&slot(slice, element)), cast<Atom>(value(position, element)));
    });
  }

  DEVICE void sort() const {
    sort_run<Sorted, P::count, P::run>(sorted, [&](i64 position) { return entry_at(position); });
  }

  DEVICE void put() const {
    with_own_pair<P::count>([&](i64 rank, i64 element) {
      const Sorted entry = ranked(rank);
      if (entry.slice < 0 || (rank + 1 < P::count && sorted[rank + 1].slice == entry.slice)) return;
      slot(entry.slice, element) = cast<Element>(value(entry.position, element));
    });
  }

  // An index may repeat millions of times. The chunks of sorted entries that one slice fills are summed in
  // parallel first, so that its owner can take them whole.
  DEVICE void sum_chunks() const {
    with_own_pair<P::count / P::chunk>([&](i64 chunk, i64 element) {
      const Sorted* entries = sorted + chunk * P::chunk;
      if (entries[0].slice != entries[P::chunk - 1].slice) return;
      Sum sum{};
      _Pragma("unroll 8") for (i64 i = 0; i < P::chunk; ++i) sum =
          sum + cast<Sum>(value(entries[i].position, element));
      chunk_sums[chunk * P::width + element] = sum;
    });
  }

  DEVICE void add_in_order() const {
    with_own_pair<P::count>([&](i64 rank, i64 element) {
      const i64 slice = ranked(rank).slice;
      if (slice < 0 || (rank > 0 && sorted[rank - 1].slice == slice)) return;
      Sum sum{};
      while (rank < P::count && ranked(rank).slice == slice) {
        const bool fills_chunk =
            rank % P::chunk == 0 && rank + P::chunk <= P::count && sorted[rank + P::chunk - 1].slice == slice;
        sum = sum + (fills_chunk ? chunk_sums[rank / P::chunk * P::width + element]
                                 : cast<Sum>(value(ranked(rank).position, element)));
        rank += fills_chunk ? P::chunk : 1;
      }
      slot(slice, element) = cast<Element>(cast<Sum>(slot(slice, element)) + sum);
    });
  }
};
