// Running sums in one read. A block takes a tile of `P::tile_lines` by `P::tile_length` through shared
// memory, so that global memory is walked in its own order whichever axis is summed. `P` is the struct that
// scan.cpp writes. For running products, its `add` multiplies and its `zero` is 1.
//
// The tiles of a line pass their totals on through a tree in the workspace. A tile waits only for tiles that
// started before it, and adds the same nodes in the same order in every run, which a look-back that takes
// whatever is ready would not.
#pragma once

#include "jit/kernels/tile_walk.cuh"

// Each lane's sum of the group's values before its own, and the sum of them all.
template <class Sum>
struct GroupScan {
  Sum prefix, total;
};

template <class P, int Lanes, class Sum>
DEVICE GroupScan<Sum> scan_group(Sum value) {
  GroupScan<Sum> scan{P::zero(), value};
  UNROLL for (int half = 1; half < Lanes; half *= 2) {
    const Sum other = shuffle_xor(scan.total, half);
    if (threadIdx.x & half) scan.prefix = P::add(other, scan.prefix);
    scan.total = P::add(scan.total, other);
  }
  return scan;
}

// A sum that one block hands to others. Each word has a flag beside it, so that no fence is needed.
template <class Sum>
struct Mailbox {
  static constexpr int count = sizeof(Sum) / 4;
  volatile u64 words[count];

  DEVICE void post(Sum sum) {
    UNROLL for (int i = 0; i < count; ++i) words[i] = 1ull << 32 | bit_cast<Vec<u32, count>>(sum)[i];
  }
  DEVICE bool try_read(Sum& sum) const {
    Vec<u32, count> bits;
    bool is_posted = true;
    UNROLL for (int i = 0; i < count; ++i) {
      const u64 word = words[i];
      bits[i] = word;
      is_posted &= word >> 32 != 0;
    }
    sum = bit_cast<Sum>(bits);
    return is_posted;
  }
};

template <class P>
struct Scan {
  using Sum = typename P::Sum;
  static constexpr u32 size = P::tile_lines * P::tile_length, items = size / P::threads;
  // The threads that share a line, and how many of them are in one warp.
  static constexpr u32 sharers = P::tile_length > items ? P::tile_length / items : 1;
  static constexpr u32 lanes = sharers < 32 ? sharers : 32;

  const u32 bands = (P::lines + P::tile_lines - 1) / P::tile_lines;
  const u32 tile = blockIdx.x / bands;
  const u64 first_line = u64(blockIdx.x % bands) * P::tile_lines, first = u64(tile) * P::tile_length;

  static DEVICE u32 part_of(u64 whole, u32 part, u64 start) {
    return whole % part == 0 ? part : whole < part ? whole : min(whole - start, u64(part));
  }
  const u32 own_lines = part_of(P::lines, P::tile_lines, first_line);
  const u32 own_length = part_of(P::length, P::tile_length, first);

  // The gaps keep a warp's accesses in different banks, along a line or across lines.
  static __device__ constexpr u32 slot(u32 i) { return i + i / items + i / (32 * items) * 2; }

  // Calls `work(i, address, slot of element)` for each of this thread's vectors in the tile. Without
  // `Checks`, also for some past the end.
  template <u32 Vector, bool Across, bool Checks = true, class T, class Offset, class Work>
  DEVICE void for_own_vectors(T* tensor, Offset offset, Work work) const {
    constexpr u32 width = Across ? P::filled_length : P::tile_length;
    constexpr u32 count = P::tile_lines * width / Vector;
    const auto place = [](u32 i, u32 thread) {
      return place_in_tile<P::threads, P::tile_lines, width, Across, Vector>(i, thread);
    };
    const auto slot_of = [](PlaceInTile p) { return slot(p.line * P::tile_length + p.at); };
    const PlaceInTile own = place(0, threadIdx.x);
    const i32 lines_left = own_lines - own.line, length_left = own_length - own.at;
    UNROLL for (u32 i = 0; i < (count + P::threads - 1) / P::threads; ++i) {
      const PlaceInTile step = place(i, 0);
      // The slots of places with no bits in common add up, which leaves a constant for each access.
      const u32 start = slot_of(step) + slot_of(own);
      T* const address =
          tensor + offset(first_line + own.line + step.line, first + own.at) + offset(0, step.at);
      if (!Checks || ((P::lines % P::tile_lines == 0 || i32(step.line) < lines_left) &&
                      (P::length % P::tile_length == 0 || i32(step.at) < length_left)))
        work(i, address, [&](u32 j) { return start + slot(Across ? j * P::tile_length : j); });
    }
  }

  // The sum of the line's earlier tiles. A node of one level is the sum of `P::fan_in` of the level below,
  // and is posted by the last tile that it covers.
  DEVICE Sum look_back(Mailbox<Sum>* level, u64 line, Sum total) const {
    constexpr u32 each = P::fan_in / lanes;
    const u32 lane = threadIdx.x % lanes;
    const bool exists = line < P::lines;
    Sum before = P::zero();
    bool ends_node = true;
    u64 node = tile, nodes = P::tiles;
    UNROLL for (int depth = 0; depth < P::levels; ++depth) {
      if (ends_node && exists && lane == 0) level[node * P::lines + line].post(P::add(before, total));
      const u32 elders = node % P::fan_in;
      Sum read[each];
      UNROLL for (Sum& unread : read) unread = P::zero();
      for (bool has_all = !exists; !has_all;) {
        has_all = true;
        UNROLL for (u32 i = 0; i < each; ++i) {
          if (i * lanes + lane < elders)
            has_all &= level[(node - elders + i * lanes + lane) * P::lines + line].try_read(read[i]);
        }
      }
      UNROLL for (u32 i = 1; i < each; ++i) read[0] = P::add(read[0], read[i]);
      before = P::add(scan_group<P, lanes>(read[0]).total, before);
      ends_node &= elders == P::fan_in - 1;
      level += nodes * P::lines;
      node /= P::fan_in;
      nodes /= P::fan_in;
    }
    return before;
  }

  // The sum of all of its line that comes before this thread's items.
  DEVICE Sum sum_before(Sum own, Mailbox<Sum>* tree) const {
    GroupScan<Sum> scan = scan_group<P, lanes>(own);
    const u32 warp = threadIdx.x / 32;
    if constexpr (sharers > 32) {
      __shared__ Sum of_warp[P::threads / 32];
      if (threadIdx.x % 32 == 0) of_warp[warp] = scan.total;
      __syncthreads();
      scan.total = P::zero();
      UNROLL for (u32 i = 0; i < sharers / 32; ++i) {
        if (i == warp % (sharers / 32)) scan.prefix = P::add(scan.total, scan.prefix);
        scan.total = P::add(scan.total, of_warp[warp / (sharers / 32) * (sharers / 32) + i]);
      }
    }
    if constexpr (P::levels > 0) {
      __shared__ Sum of_line[P::tile_lines];
      const u32 line = threadIdx.x / sharers;
      if (threadIdx.x % sharers < lanes) {
        const Sum before = look_back(tree, first_line + line, scan.total);
        if (threadIdx.x % sharers == 0) of_line[line] = before;
      }
      __syncthreads();
      scan.prefix = P::add(of_line[line], scan.prefix);
    }
    return scan.prefix;
  }

  DEVICE void run(const typename P::In* in, typename P::Out* out, Mailbox<Sum>* tree) const {
    __shared__ Sum staged[slot(size)];
    Vec<typename P::In, P::in_vector> loaded[items / P::in_vector] = {};
    for_own_vectors<P::in_vector, P::reads_across>(
        in, P::in_offset, [&](u32 i, auto address, auto) { loaded[i] = load<P::in_vector>(address); });
    for_own_vectors<P::in_vector, P::reads_across, false>(in, P::in_offset, [&](u32 i, auto, auto slot_of) {
      UNROLL for (u32 j = 0; j < P::in_vector; ++j) staged[slot_of(j)] = cast<Sum>(loaded[i][j]);
    });
    __syncthreads();

    // What the tile's unused slots hold reaches only sums that are past the end.
    Sum* const own = staged + slot(threadIdx.x * items);
    Sum total = P::zero();
    UNROLL for (u32 i = 0; sharers > 1 && i < items; ++i) total = P::add(total, own[i]);
    // Kept apart from the running sum, whose small terms a large start would absorb.
    const Sum start = sum_before(total, tree);
    Sum running = P::zero();
    UNROLL for (u32 i = 0; i < items; ++i) {
      running = i % P::tile_length == 0 ? own[i] : P::add(running, own[i]);
      own[i] = P::add(start, running);
    }
    __syncthreads();

    for_own_vectors<P::out_vector, P::writes_across>(
        out, P::out_offset, [&](u32, auto address, auto slot_of) {
          Vec<typename P::Out, P::out_vector> result;
          UNROLL for (u32 j = 0; j < P::out_vector; ++j) result[j] =
              cast<typename P::Out>(staged[slot_of(j)]);
          store(address, result);
        });
  }
};
