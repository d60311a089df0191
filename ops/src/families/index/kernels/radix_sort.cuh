// One pass of a radix sort from the least significant digit. One launch counts the digits of each tile, and a
// later one moves the tiles' elements. They are first ordered in shared memory, so that those of one digit
// leave together. Neighbouring tiles move at the same time, so that L2 joins their writes.
//
// If `R::selects`, the passes instead go from the most significant digit and move nothing. They find the key
// of the last element that is kept, and one more pass moves the elements up to it, unsorted.
#pragma once

#include "index/kernels/block_scan.cuh"
#include "index/kernels/sort_keys.cuh"
#include "index/kernels/vote.cuh"

// The lanes with the same digit. Votes beat the match instruction, whose time grows with the distinct values.
template <int Bits>
DEVICE u32 lanes_with_digit(u32 digit) {
  u32 lanes = ~0u;
  UNROLL for (int bit = 0; bit < Bits; ++bit) lanes &= lanes_that_agree(digit, 1u << bit);
  return lanes;
}

// Mirrors the host's RadixArguments. `R` gives the digits, the tiles, and the spans of `R::span` tiles that
// one block counts.
template <class P, class R>
struct RadixPass {
  using In = typename P::In;
  using Key = typename Order<In>::Key;
  using Position = typename P::Position;
  static constexpr u32 digits = 1 << R::digit_bits, warps = R::threads / 32,
                       tile_size = R::threads * R::items;
  static DEVICE u32 tiles() { return (P::length + tile_size - 1) / tile_size; }

  // Contiguous lines between two passes.
  struct Arrays {
    In* values;
    Position* positions;
  };
  // Of a line in a selection: the digits found of that key, and its rank among the keys that have them.
  struct Pivot {
    u64 key, rank;
  };

  SortOperands<P> operands;
  Arrays from, to;
  // (lines, spans + 1, digits), where the last row is for the totals.
  Position* span_counts;
  // (lines, tiles, digits): the counts of the span's earlier tiles.
  u32* tile_counts;
  Pivot* pivots;
  u32 pass;

  DEVICE void count() const {
    __shared__ u32 histogram[digits];
    const auto [line, span] = own_part(R::spans);
    const Key found = pivot(line);
    const bool narrows = R::selects && pass < R::passes;
    if (threadIdx.x < digits) histogram[threadIdx.x] = 0;
    __syncthreads();
    for (u32 tile = span * R::span; tile < min((span + 1) * R::span, tiles()); ++tile) {
      with_size_of(tile, [&]<bool IsWhole>() {
        In values[R::items];
        load_values<IsWhole>(values, line, tile);
        if (R::span > 1 && !narrows) {
          __syncthreads();
          if (threadIdx.x < digits) count_before_tile(line, tile) = histogram[threadIdx.x];
          __syncthreads();
        }
        UNROLL for (int i = 0; i < R::items; ++i) {
          const Key digit =
              narrows ? (operands.key_of(values[i]) ^ found) >> shift() : digit_of(values[i], found);
          if (exists<IsWhole>(i) && digit < digits) atomicAdd(&histogram[digit], 1u);
        }
      });
    }
    __syncthreads();
    if (threadIdx.x < digits) counts_of(line, span)[threadIdx.x] = histogram[threadIdx.x];
  }

  // If a line has many spans, each count is replaced by the sum of those before it. A block takes 8 digits,
  // and a thread `R::scanned` spans.
  DEVICE void scan() const {
    constexpr u32 groups = R::threads / 8, each = R::scanned;
    __shared__ Position sums[groups][8];
    const u32 group = threadIdx.x / 8, first = group * each;
    Position* const own =
        counts_of(blockIdx.x / (digits / 8), first) + blockIdx.x % (digits / 8) * 8 + threadIdx.x % 8;
    Position loaded[each], sum = 0;
    UNROLL for (u32 i = 0; i < each; ++i) sum += loaded[i] = first + i < R::spans ? own[i * digits] : 0;
    sums[group][threadIdx.x % 8] = sum;
    __syncthreads();
    sum = 0;
    UNROLL for (u32 i = 0; i < groups; ++i) sum += i < group ? sums[i][threadIdx.x % 8] : 0;
    UNROLL for (u32 i = 0; i < each; ++i) {
      if (first + i <= R::spans) own[i * digits] = sum;
      sum += loaded[i];
    }
  }

  // A block finds one more digit of a line's pivot.
  DEVICE void narrow() const {
    const u64 line = blockIdx.x, key = pivot(line), rank = pass == 0 ? P::kept - 1 : pivots[line].rank;
    const Position total = tally(line, 0).total, below = sum_before_thread<warps>(total);
    if (below <= rank && rank < below + total)
      pivots[line] = {key | u64(threadIdx.x) << shift(), rank - below};
  }

  DEVICE void move() const {
    __shared__ Staging staging;
    const Part own = own_part(tiles());
    with_size_of(own.number, [&]<bool IsWhole>() { move_tile<IsWhole>(staging, own.line, own.number); });
  }

 private:
  struct Part {
    u64 line;
    u32 number;
  };
  // The elements of this thread's digit, in the earlier spans and in the line.
  struct Tally {
    Position before, total;
  };
  struct Staging {
    In values[tile_size];
    Position positions[P::has_positions ? tile_size : 1];
    u32 starts[warps][digits];
    // From an element's place in the ordered tile to its place in the line.
    Position shifts[digits];
  };

  DEVICE bool is_first() const { return R::selects || pass == 0; }
  DEVICE bool is_last() const { return R::selects || pass + 1 == R::passes; }
  DEVICE u32 shift() const { return (R::selects ? R::passes - 1 - pass : pass) * R::digit_bits; }
  DEVICE Key pivot(u64 line) const { return R::selects && pass > 0 ? pivots[line].key : 0; }
  // The digit by which an element moves.
  DEVICE u32 digit_of(In value, Key pivot) const {
    const Key key = operands.key_of(value);
    return R::selects ? (key >= pivot) + (key > pivot) : u32(key >> shift()) % digits;
  }

  // Neighbouring blocks take neighbouring lines if those share sectors.
  DEVICE Part own_part(u32 parts) const {
    if ((P::reads_across && is_first()) || (P::writes_across && is_last()))
      return {blockIdx.x % u32(P::lines), blockIdx.x / u32(P::lines)};
    return {blockIdx.x / parts, blockIdx.x % parts};
  }

  // Calls `work<IsWhole>()`.
  template <class Work>
  static DEVICE void with_size_of(u32 tile, Work work) {
    if (P::length % tile_size != 0 && tile + 1 == tiles()) return work.template operator()<false>();
    work.template operator()<true>();
  }
  template <bool IsWhole>
  static DEVICE u32 size() {
    return IsWhole ? tile_size : P::length % tile_size;
  }

  // Of item `i` in a tile. A warp's items are consecutive, and it ranks them in their order.
  static DEVICE u32 place(u32 i) { return threadIdx.x / 32 * 32 * R::items + threadIdx.x % 32 + i * 32; }
  template <bool IsWhole>
  static DEVICE bool exists(u32 i) {
    return IsWhole || place(i) < size<IsWhole>();
  }

  template <bool IsWhole, class T>
  static DEVICE void load_tile(T (&items)[R::items], const T* array, u64 line, u32 tile) {
    array += line * P::length + u64(tile) * tile_size + place(0);
    UNROLL for (int i = 0; i < R::items; ++i) items[i] = array[exists<IsWhole>(i) ? i * 32 : -int(place(0))];
  }

  template <bool IsWhole>
  DEVICE void load_values(In (&values)[R::items], u64 line, u32 tile) const {
    if (!is_first()) return load_tile<IsWhole>(values, from.values, line, tile);
    const u64 first = u64(tile) * tile_size;
    typename P::Stored stored[R::items];
    UNROLL for (int i = 0; i < R::items; ++i) stored[i] =
        operands.in[P::in_offset(line, exists<IsWhole>(i) ? first + place(0) + i * 32 : first)];
    UNROLL for (int i = 0; i < R::items; ++i) values[i] = P::convert(stored[i], operands.fault);
  }

  DEVICE Position* counts_of(u64 line, u32 span) const {
    return span_counts + (line * (R::spans + 1) + span) * digits;
  }
  DEVICE u32& count_before_tile(u64 line, u32 tile) const {
    return tile_counts[(line * tiles() + tile) * digits + threadIdx.x];
  }

  DEVICE Tally tally(u64 line, u32 span) const {
    if (threadIdx.x >= digits) return {};
    const Position* own = counts_of(line, 0) + threadIdx.x;
    if constexpr (R::scans) return {own[span * digits], own[R::spans * digits]};
    Tally sums{};
    UNROLL for (u32 i = 0; !R::scans && i < R::spans; ++i) {
      sums.total += own[i * digits];
      sums.before += i < span ? own[i * digits] : 0;
    }
    return sums;
  }

  template <bool IsWhole>
  DEVICE void move_tile(Staging& staging, u64 line, u32 tile) const {
    const u32 lane = threadIdx.x % 32;
    const Key found = pivot(line);
    u32* const starts = staging.starts[threadIdx.x / 32];
    In values[R::items];
    load_values<IsWhole>(values, line, tile);
    constexpr u32 in_cache_line = 128 / sizeof(Position);
    if (P::has_positions && !is_first() && threadIdx.x * in_cache_line < size<IsWhole>())
      prefetch_to_l2(from.positions + line * P::length + u64(tile) * tile_size + threadIdx.x * in_cache_line);

    // Thread `d` finds the place in the line for the tile's first element of digit `d`.
    const Position in_span = R::span > 1 && threadIdx.x < digits ? count_before_tile(line, tile) : 0;
    const auto [before, in_line] = tally(line, tile / R::span);
    for (u32 digit = lane; digit < digits; digit += 32) starts[digit] = 0;
    const Position destination = sum_before_thread<warps>(in_line) + before + in_span;

    // A digit, below the number of the warp's earlier items that have it. What pads a tile comes last.
    u32 ranked[R::items];
    UNROLL for (int i = 0; i < R::items; ++i) {
      const u32 digit = exists<IsWhole>(i) ? digit_of(values[i], found) : digits - 1;
      const u32 peers = lanes_with_digit < R::selects ? 2 : R::digit_bits > (digit);
      const u32 rank = starts[digit] + __popc(peers & ((1u << lane) - 1));
      __syncwarp();
      if (peers >> lane == 1) starts[digit] = rank + 1;
      __syncwarp();
      ranked[i] = rank << 8 | digit;
    }
    __syncthreads();

    u32 counts[warps] = {}, total = 0;
    UNROLL for (u32 warp = 0; warp < warps && threadIdx.x < digits; ++warp) total += counts[warp] =
        staging.starts[warp][threadIdx.x];
    u32 start = sum_before_thread<warps>(total);
    if (threadIdx.x < digits) {
      staging.shifts[threadIdx.x] = destination - start;
      UNROLL for (u32 warp = 0; warp < warps; ++warp) {
        staging.starts[warp][threadIdx.x] = start;
        start += counts[warp];
      }
    }
    __syncthreads();

    UNROLL for (int i = 0; i < R::items; ++i) {
      ranked[i] = starts[ranked[i] % 256] + ranked[i] / 256;
      staging.values[ranked[i]] = values[i];
    }
    if constexpr (P::has_positions) {
      Position positions[R::items];
      UNROLL for (int i = 0; i < R::items; ++i) positions[i] = Position(tile) * tile_size + place(i);
      if (!is_first()) load_tile<IsWhole>(positions, from.positions, line, tile);
      UNROLL for (int i = 0; i < R::items; ++i) staging.positions[ranked[i]] = positions[i];
    }
    __syncthreads();

    const auto write_each = [&](auto write) {
      UNROLL for (int i = 0; i < R::items; ++i) {
        const u32 at = i * R::threads + threadIdx.x;
        if (!IsWhole && at >= size<IsWhole>()) break;
        const In value = staging.values[at];
        write(Position(staging.shifts[digit_of(value, found)] + at), value,
              P::has_positions ? staging.positions[at] : 0);
      }
    };
    if (is_last()) {
      write_each([&](Position rank, In value, Position position) {
        if (P::kept == P::length || rank < P::kept) operands.write(line, rank, value, position);
      });
    } else {
      write_each([&](Position rank, In value, Position position) {
        to.values[line * P::length + rank] = value;
        if constexpr (P::has_positions) to.positions[line * P::length + rank] = position;
      });
    }
  }
};
