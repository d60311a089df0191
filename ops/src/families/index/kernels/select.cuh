// The first few entries of long lines, in one read. A warp keeps the best entries of its segment in its
// registers. Those that beat the last one needed wait in a queue, and are merged in when they fill it, which
// soon becomes rare.
#pragma once

#include "index/kernels/bitonic.cuh"

// `S` says how a line of `S::length` is dealt out: to `S::blocks` blocks, in each of which `S::sharers` of
// the `S::warps` warps take a `S::segment` each. If `S::is_second`, the line is what the blocks of an earlier
// launch kept.
template <class P, class S>
struct Selection {
  using Entry = typename P::Entry;
  using Key = typename SortOperands<P>::Key;
  static constexpr int items = S::items, capacity = 32 * items, batch = 16, vector = S::vector;

  SortOperands<P> operands;
  Entry* candidates;

  static DEVICE u32 lane() { return threadIdx.x % 32; }
  static DEVICE u32 offset_in_batch(u32 i) { return (i / vector * 32 + lane()) * vector + i % vector; }

  DEVICE Entry entry_at(u64 line, u64 at) const {
    if constexpr (S::is_second) return candidates[line * S::length + at];
    return Entry::of(operands.key_of(operands.read(line, at)), at);
  }

  // Returns a bit for each key that exists.
  template <bool IsWhole>
  DEVICE u32 load_keys(Key (&keys)[batch], u64 line, u64 first, u64 end) const {
    u32 exist = 0;
    UNROLL for (int i = 0; i < batch; i += vector) {
      const bool exists = IsWhole || first + offset_in_batch(i) < end;
      const u64 at = exists ? first + offset_in_batch(i) : 0;
      exist |= exists ? ((1u << vector) - 1) << i : 0;
      if constexpr (vector == 1) {
        keys[i] = entry_at(line, at).key();
      } else {
        const auto values = load<vector>(operands.in + P::in_offset(line, at));
        UNROLL for (int j = 0; j < vector; ++j) keys[i + j] = operands.key_of(values[j]);
      }
    }
    return exist;
  }

  // `mirrored(i)` is the entry of another sorted list that is as far from its end as `best[i]` from the
  // start.
  template <class Mirrored>
  static DEVICE void merge(Entry (&best)[items], Mirrored mirrored) {
    UNROLL for (int i = 0; i < items; ++i) {
      const Entry other = mirrored(i);
      best[i].take_if(other < best[i], other);
    }
    merge_in_group<32>(best, 32);
  }

  DEVICE void scan_segment(Entry (&best)[items], Entry* queue, u64 line, u64 begin) const {
    const u64 end = min(begin + S::segment, u64(S::length));
    Entry threshold = Entry::last();
    int waiting = 0;
    for (u64 first = begin; first < end; first += 32 * batch) {
      const bool is_last = first + 32 * batch >= end;
      Key keys[batch];
      u32 pending = first + 32 * batch <= end ? load_keys<true>(keys, line, first, end)
                                              : load_keys<false>(keys, line, first, end);
      const auto keep_pending = [&](auto passes) {
        u32 passed = 0;
        UNROLL for (int i = 0; i < batch; ++i) passed |= passes(keys[i]) ? 1u << i : 0;
        pending &= passed;
      };
      // An equal key loses here, since it comes later than the threshold.
      if (threshold < Entry::last()) keep_pending([&](Key key) { return key < Key(threshold.key()); });

      while (true) {
        const u32 offering = __ballot_sync(~0u, pending != 0);
        if (offering == 0 && !(is_last && waiting > 0)) break;
        if (pending != 0) {
          // Read again, as registers cannot be indexed.
          queue[waiting + __popc(offering & ((1u << lane()) - 1))] =
              entry_at(line, first + offset_in_batch(__ffs(pending) - 1));
          pending &= pending - 1;
        }
        waiting += __popc(offering);
        if (waiting < capacity && offering != 0) continue;

        __syncwarp();
        Entry fresh[items];
        UNROLL for (int i = 0; i < items; ++i) {
          const int at = waiting - 1 - i * 32 - int(lane());
          fresh[i] = queue[max(at, 0)];
          fresh[i].take_if(at < 0, Entry::last());
        }
        waiting = max(waiting - capacity, 0);
        sort_in_group<32>(fresh);
        merge(best, [&](int i) { return shuffle_xor(fresh[items - 1 - i], 31); });
        threshold = shuffle_xor(best[(S::kept - 1) % items], lane() ^ (S::kept - 1) / items);
        keep_pending([&](Key key) { return key <= Key(threshold.key()); });
      }
    }
  }

  DEVICE void select() const {
    __shared__ Entry queues[S::warps][capacity + 32];
    const u32 warp = threadIdx.x / 32, sharer = warp % S::sharers;
    const u64 list = u64(blockIdx.x) * (S::warps / S::sharers) + warp / S::sharers, line = list / S::blocks;
    Entry best[items];
    UNROLL for (int i = 0; i < items; ++i) best[i] = Entry::last();
    if (line < P::lines)
      scan_segment(best, queues[warp], line, (list % S::blocks * S::sharers + sharer) * S::segment);

    _Pragma("unroll 1") for (int gap = S::sharers / 2; gap > 0; gap /= 2) {
      if (sharer / gap == 1) {
        UNROLL for (int i = 0; i < items; ++i) queues[warp][i * 32 + lane()] = best[i];
      }
      __syncthreads();
      if (sharer < gap)
        merge(best, [&](int i) { return queues[warp + gap][capacity - 1 - i * 32 - lane()]; });
    }

    UNROLL for (int i = 0; i < items; ++i) {
      const u32 rank = lane() * items + i;
      if (sharer != 0 || line >= P::lines || rank >= S::kept) return;
      if (S::blocks > 1) {
        candidates[list * S::kept + rank] = best[i];
      } else {
        operands.write(line, rank, best[i]);
      }
    }
  }
};
