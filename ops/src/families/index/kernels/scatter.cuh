// Writes and adds slices at indices. `P` is the struct that scatter_op.cpp writes.
#pragma once

#include "jit/kernels/prelude.cuh"

// A thread's part of one of `items` slices: `P::packs` vectors of `P::vector` elements. Neighbouring threads
// are near each other in the target's memory.
template <class P>
struct Share {
  using Unsigned = typename P::Unsigned;

  const u64 items;
  const u64 vectors = P::width / P::vector, sharers = (vectors + P::packs - 1) / P::packs;
  const Unsigned thread = Unsigned(blockIdx.x) * blockDim.x + threadIdx.x;
  const Unsigned item = P::slices_are_nearer ? thread % Unsigned(items) : thread / Unsigned(sharers);
  const Unsigned sharer = P::slices_are_nearer ? thread / Unsigned(items) : thread % Unsigned(sharers);

  DEVICE bool exists() const { return thread < items * sharers; }

  // Calls `work(pack, its first element)`.
  template <class Work>
  DEVICE void for_each_pack(Work work) const {
    UNROLL for (int pack = 0; pack < P::packs; ++pack) {
      const Unsigned at = P::packs_adjoin ? sharer * P::packs + pack : sharer + pack * Unsigned(sharers);
      if (vectors % P::packs == 0 || at < vectors) work(pack, at * P::vector);
    }
  }
};

// Mirrors the host's Arguments.
template <class P>
struct Scatter {
  using Element = typename P::Element;
  using Integer = typename P::Integer;
  using Sum = typename P::Sum;
  template <class T>
  using Packs = Vec<Vec<T, P::vector>, P::packs>;

  const typename P::Index* indices;
  const typename P::Value* values;
  Element* target;
  IndexFault* fault;
  // The sorted indices, with `P::bound` for a bad one, and their positions. A put has its table in the
  // second.
  Integer *slices, *positions;
  Sum* chunk_sums;

  DEVICE i64 slice_at(u64 position) const {
    return checked_index(indices[P::index_offset(position)], P::bound, P::op, fault);
  }

  template <class Own>
  DEVICE Packs<typename P::Value> load_values(const Own& own, u64 position) const {
    Packs<typename P::Value> loaded{};
    own.for_each_pack([&](int pack, auto element) {
      loaded[pack] = load<P::vector>(values + P::value_start(position) + P::value_offset(element));
    });
    return loaded;
  }
  template <class Unsigned>
  DEVICE Element* slot(i64 slice, Unsigned element) const {
    return target + slice * P::slice_stride + P::target_offset(element);
  }

  // A put first finds the last position that names each slice. The table has an entry for each slice, or if
  // there are far more of those than of indices it is a hash table, whose keys are read from the indices.

  static DEVICE bool hashes() { return P::entries < P::bound; }

  DEVICE void clear() const {
    for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < P::entries; i += u64(gridDim.x) * blockDim.x)
      positions[i] = -1;
  }

  DEVICE void claim() const {
    if constexpr (P::claims_in_one_block) {
      clear();
      __syncthreads();
    }
    // From the end, so that most repeats find that they have lost.
    const u64 blocks = gridDim.x / P::ranges, range = blockIdx.x / blocks;
    const i64 first = P::count - 1 - i64(blockIdx.x % blocks * P::claims * blockDim.x + threadIdx.x);
    i64 named[P::claims];
    UNROLL for (int i = 0; i < P::claims; ++i) named[i] =
        indices[P::index_offset(u64(max(first - i * i64(blockDim.x), i64(0))))];
    UNROLL for (int i = 0; i < P::claims; ++i) {
      const i64 position = first - i * i64(blockDim.x),
                slice = checked_index(named[i], P::bound, P::op, fault);
      if (position < 0 || slice < 0 ||
          (P::ranges > 1 && u64(slice) / ((P::bound - 1) / P::ranges + 1) != range))
        continue;
      Integer* const entry = hashes() ? find_entry(slice, position) : positions + slice;
      if ((!hashes() && P::count < 4 * P::bound) || *entry < position) atomicMax(entry, Integer(position));
    }
  }

  DEVICE Integer* find_entry(i64 slice, Integer position) const {
    using Bits = Conditional<sizeof(Integer) == 8, u64, u32>;
    // Neighbouring slices get neighbouring entries. Their number is a power of two, so the odd step reaches
    // them all.
    const u64 scrambled = u64(slice / 32) * 0x9e3779b97f4a7c15ull;
    for (u64 at = (scrambled >> 32 | scrambled << 32) + slice;; at += 33) {
      Integer* const entry = positions + (at & (P::entries - 1));
      const Integer held = atomicCAS(reinterpret_cast<Bits*>(entry), ~Bits(0), Bits(position));
      if (held < 0 || slice_at(held) == slice) return entry;
    }
  }

  DEVICE void put() const {
    const Share<P> own{u64(P::entries)};
    if (!own.exists()) return;
    // One index needs no table, and that is how a cache is written at each step of decoding.
    const i64 position = P::count == 1 ? 0 : positions[own.item];
    if (position < 0) return;
    const i64 slice = hashes() || P::count == 1 ? slice_at(position) : i64(own.item);
    if (slice < 0) return;
    const auto given = load_values(own, position);
    own.for_each_pack([&](int pack, auto element) {
      Vec<Element, P::vector> result;
      UNROLL for (int i = 0; i < P::vector; ++i) result[i] = cast<Element>(given[pack][i]);
      store(slot(slice, element), result);
    });
  }

  using Atom = Conditional<same_type<Element, i64>, u64, Element>;

  DEVICE void add_atomically() const {
    const Share<P> own{u64(P::count)};
    if (!own.exists()) return;
    const auto given = load_values(own, own.item);
    const i64 slice = slice_at(own.item);
    if (slice < 0) return;
    own.for_each_pack([&](int pack, auto element) {
      atomicAdd(reinterpret_cast<Atom*>(slot(slice, element)), cast<Atom>(given[pack][0]));
    });
  }

  // For a small target, at which atomics would queue: each block sums its part of the values by itself.
  DEVICE void add_privately() const {
    constexpr u32 batch = 4;
    const u32 size = P::bound * P::width;
    __shared__ Atom sums[P::private_sums];
    for (u32 i = threadIdx.x; i < size; i += blockDim.x) sums[i] = 0;
    __syncthreads();
    for (u64 first = u64(blockIdx.x) * batch * blockDim.x + threadIdx.x; first < P::count * P::width;
         first += u64(gridDim.x) * batch * blockDim.x) {
      i64 named[batch];
      Atom given[batch];
      UNROLL for (u32 i = 0; i < batch; ++i) {
        const u64 at = min(first + i * blockDim.x, u64(P::count * P::width - 1));
        named[i] = indices[P::index_offset(at / P::width)];
        given[i] = cast<Atom>(values[P::value_start(at / P::width) + P::value_offset(at % P::width)]);
      }
      UNROLL for (u32 i = 0; i < batch; ++i) {
        const u64 at = first + i * blockDim.x;
        const i64 slice = checked_index(named[i], P::bound, P::op, fault);
        if (at < P::count * P::width && slice >= 0)
          atomicAdd(&sums[slice * P::width + at % P::width], given[i]);
      }
    }
    __syncthreads();
    for (u32 i = threadIdx.x; i < size; i += blockDim.x) {
      if (sums[i] != 0) atomicAdd(reinterpret_cast<Atom*>(slot(i / P::width, i % P::width)), sums[i]);
    }
  }

  // To add in a fixed order, the indices are sorted, and the first of each slice owns it. An index may repeat
  // millions of times, so there is a tree: a chunk of level `l` is the sum of `32^l` sorted values, and is
  // computed if they all go to one slice.

  static DEVICE u64 chunks_of(int level) { return P::count >> 5 * level; }

  DEVICE Sum& chunk_sum(int level, u64 chunk, u64 element) const {
    const u64 all = P::count / 31;
    for (int below = 1; below < level; ++below) chunk += chunks_of(below);
    return chunk_sums[P::slices_are_nearer ? element * all + chunk : chunk * P::width + element];
  }

  // Adds the chunks of one level, whose numbers are `chunk_at(0)` to `chunk_at(count - 1)`.
  template <class Own, class ChunkAt>
  DEVICE void add_chunks(Packs<Sum>& sums, const Own& own, int level, int count, ChunkAt chunk_at) const {
    constexpr int in_flight = P::packs == 1 ? 4 : 2;
    if (level == 0) {
      _Pragma("unroll in_flight") for (int n = 0; n < count; ++n) {
        const auto given = load_values(own, positions[chunk_at(n)]);
        UNROLL for (int i = 0; i < P::packs * P::vector; ++i) {
          Sum& sum = sums[i / P::vector][i % P::vector];
          sum = sum + cast<Sum>(given[i / P::vector][i % P::vector]);
        }
      }
    } else {
      _Pragma("unroll in_flight") for (int n = 0; n < count; ++n) {
        own.for_each_pack([&](int pack, auto element) {
          UNROLL for (int i = 0; i < P::vector; ++i) sums[pack][i] =
              sums[pack][i] + chunk_sum(level, chunk_at(n), element + i);
        });
      }
    }
  }

  // If neighbouring threads take neighbouring slices, each lane loads one of a chunk's 32 terms.
  template <int Level>
  DEVICE void sum_chunks() const {
    constexpr u32 lanes = P::slices_are_nearer || P::is_single ? 32 : 1;
    const Share<P> own{u64(chunks_of(Level) * lanes)};
    const u64 chunk = own.item / lanes;
    if (!own.exists() || slices[chunk << 5 * Level] != slices[((chunk + 1) << 5 * Level) - 1]) return;
    Packs<Sum> sums{};
    add_chunks(sums, own, Level - 1, 32 / lanes, [&](int n) { return u64(own.item) * (32 / lanes) + n; });
    own.for_each_pack([&](int pack, auto element) {
      UNROLL for (int i = 0; i < P::vector; ++i) {
        Sum sum = sums[pack][i];
        UNROLL for (u32 mask = 1; mask < lanes; mask *= 2) sum = sum + shuffle_xor(sum, mask);
        if (own.item % lanes == 0) chunk_sum(Level, chunk, element + i) = sum;
      }
    });
  }

  // The first rank from `first` on whose slice is not below `slice`.
  DEVICE u64 lower_bound(u64 first, Integer slice) const {
    const auto passes = [&](u64 ranks) {
      return first + ranks <= P::count && slices[first + ranks - 1] < slice;
    };
    u64 step = 1;
    for (; passes(step); step *= 2) first += step;
    while (step /= 2) first += passes(step) ? step : 0;
    return first;
  }

  // There are threads for each slice if those are few. Otherwise there are for each index, and the first of a
  // slice's take it.
  DEVICE void add_in_order() const {
    const bool by_slice = P::owners < P::count;
    const Share<P> own{u64(P::owners)};
    if (!own.exists()) return;
    const Integer slice = by_slice ? Integer(own.item) : slices[own.item];
    if (!by_slice && (slice == P::bound || (own.item > 0 && slices[own.item - 1] == slice))) return;
    u64 begin = by_slice ? lower_bound(0, slice) : own.item;
    if (by_slice && (begin == P::count || slices[begin] != slice)) return;
    Packs<Element> before;
    own.for_each_pack([&](int pack, auto element) { before[pack] = load<P::vector>(slot(slice, element)); });

    // Each level adds the two ends of the run that the level above does not cover.
    Packs<Sum> sums{};
    u64 end = lower_bound(begin + 1, slice + 1);
    _Pragma("unroll 1") for (int level = 0; level <= P::levels && begin < end; ++level) {
      const u64 head_end = level == P::levels ? end : min((begin + 31) / 32 * 32, end);
      const u64 tail = max(end / 32 * 32, head_end);
      const int in_head = head_end - begin;
      add_chunks(sums, own, level, in_head + int(end - tail),
                 [&](int n) { return n < in_head ? begin + n : tail + (n - in_head); });
      begin = head_end / 32;
      end = tail / 32;
    }
    own.for_each_pack([&](int pack, auto element) {
      UNROLL for (int i = 0; i < P::vector; ++i) before[pack][i] =
          cast<Element>(cast<Sum>(before[pack][i]) + sums[pack][i]);
      store(slot(slice, element), before[pack]);
    });
  }
};
