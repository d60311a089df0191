// A bitonic network over registers. A group of `Threads` neighbouring threads holds a sequence, with `Items`
// consecutive entries in each; both are powers of two. Each merge starts by comparing its halves in mirror
// image, so that every comparison is ascending and the merges of all widths share their code.
#pragma once

#include "index/kernels/sort_keys.cuh"
#include "jit/kernels/tile_walk.cuh"

template <class Entry>
DEVICE void order_pair(Entry& low, Entry& high) {
  const Entry a = low, b = high;
  if constexpr (sizeof(Entry) == 4) {
    low.bits = min(a.bits, b.bits);
    high.bits = max(a.bits, b.bits);
  } else {
    const bool swaps = b < a;
    low.take_if(swaps, b);
    high.take_if(swaps, a);
  }
}

// Sorts each bitonic run of `Run` entries.
template <int Run, class Entry, int Items>
DEVICE void merge_in_thread(Entry (&own)[Items]) {
  if constexpr (Run > 1) {
    UNROLL for (int i = 0; i < Items; ++i) {
      if ((i & Run / 2) == 0) order_pair(own[i], own[i | Run / 2]);
    }
    merge_in_thread<Run / 2>(own);
  }
}

template <int Run, class Entry, int Items>
DEVICE void sort_in_thread(Entry (&own)[Items]) {
  if constexpr (Run > 1) {
    sort_in_thread<Run / 2>(own);
    UNROLL for (int i = 0; i < Items; ++i) {
      if ((i & Run / 2) == 0) order_pair(own[i], own[i ^ (Run - 1)]);
    }
    merge_in_thread<Run / 2>(own);
  }
}

// One stage between the threads that are `gap` apart, or that mirror each other among `2 * gap`.
template <int Threads, bool Mirrors, class Entry, int Items>
DEVICE void exchange(Entry (&own)[Items], int gap, Entry* scratch) {
  const int mask = Mirrors ? 2 * gap - 1 : gap;
  const bool is_upper = threadIdx.x & gap;
  const auto keep = [&](int i, Entry other) { own[i].take_if((other < own[i]) != is_upper, other); };
  if (Threads > 32 && gap >= 32) {
    __syncthreads();
    UNROLL for (int i = 0; i < Items; ++i) scratch[threadIdx.x * (Items + 1) + i] = own[i];
    __syncthreads();
    UNROLL for (int i = 0; i < Items; ++i)
        keep(i, scratch[(threadIdx.x ^ mask) * (Items + 1) + (Mirrors ? Items - 1 - i : i)]);
  } else if constexpr (Mirrors && Items > 1) {
    UNROLL for (int i = 0; i < Items / 2; ++i) {
      const Entry front = shuffle_xor(own[i], mask), back = shuffle_xor(own[Items - 1 - i], mask);
      keep(i, back);
      keep(Items - 1 - i, front);
    }
  } else {
    UNROLL for (int i = 0; i < Items; ++i) keep(i, shuffle_xor(own[i], mask));
  }
}

// Sorts the bitonic sequence of each `width` threads.
template <int Threads, class Entry, int Items>
DEVICE void merge_in_group(Entry (&own)[Items], int width, Entry* scratch = nullptr) {
  _Pragma("unroll 1") for (int gap = width / 2; gap > 0; gap /= 2)
      exchange<Threads, false>(own, gap, scratch);
  merge_in_thread<Items>(own);
}

// The whole warp calls it. For groups of more than a warp the whole block does, with shared memory for
// `Items + 1` entries a thread.
template <int Threads, class Entry, int Items>
DEVICE void sort_in_group(Entry (&own)[Items], Entry* scratch = nullptr) {
  sort_in_thread<Items>(own);
  _Pragma("unroll 1") for (int width = 1; width < Threads; width *= 2) {
    exchange<Threads, true>(own, width, scratch);
    merge_in_group<Threads>(own, width, scratch);
  }
}

// Sorts lines that fit in a block's registers. They come and go through shared memory, so that global memory
// is walked in its own order whichever axis is sorted. The last two parameters bound `P`'s sizes.
template <class P, int Threads, int Group, int Items, int Pitch, u32 MostLength, u32 MostKept>
DEVICE void sort_short_lines(const SortOperands<P>& operands) {
  using Entry = typename P::Entry;
  constexpr u32 lines = Threads / Group, padded = Group * Items;
  Entry* const tile = dynamic_shared<Entry>();
  const u64 first_line = u64(blockIdx.x) * lines;
  const u32 own_lines = P::lines % lines == 0 ? lines : min(P::lines - first_line, u64(lines));

  const auto slot = [&](u32 line, u32 at) -> Entry& { return tile[line * Pitch + at + at / Items]; };
  // Calls `work(i, line, at)` for this thread's share of the first `length` places of each line.
  const auto for_own_places = [&]<u32 Most, bool Interleaved>(u32 length, auto work) {
    // Idle lanes cost less than divisions.
    constexpr u32 width = !Interleaved && 2 * Most > padded ? padded : Most;
    UNROLL for (u32 i = 0; i < (lines * width + Threads - 1) / Threads; ++i) {
      const auto [line, at] = place_in_tile<Threads, lines, width, Interleaved>(i, threadIdx.x);
      if (line < own_lines && at < length) work(i, line, at);
    }
  };

  typename P::In loaded[Items];
  for_own_places.template operator()<MostLength, P::reads_across>(
      P::length, [&](u32 i, u32 line, u32 at) { loaded[i] = operands.read(first_line + line, at); });
  for_own_places.template operator()<MostLength, P::reads_across>(P::length, [&](u32 i, u32 line, u32 at) {
    slot(line, at) = Entry::of(operands.key_of(loaded[i]), at);
  });
  __syncthreads();

  const u32 first = threadIdx.x % Group * Items;
  Entry* const home = &slot(threadIdx.x / Group, first);
  Entry own[Items];
  UNROLL for (int i = 0; i < Items; ++i) {
    own[i] = home[i];
    own[i].take_if(P::length < padded && first + i >= P::length, Entry::last());
  }
  sort_in_group<Group>(own, tile);
  if (Group > 32) __syncthreads();
  UNROLL for (int i = 0; i < Items; ++i) home[i] = own[i];
  __syncthreads();

  for_own_places.template operator()<MostKept, P::writes_across>(
      P::kept, [&](u32, u32 line, u32 at) { operands.write(first_line + line, at, slot(line, at)); });
}
