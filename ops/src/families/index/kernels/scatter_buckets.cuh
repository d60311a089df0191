// A scatter of many single 16-bit floats. Each access to the target would cost a whole sector, so the values
// are first dealt into buckets, and a block then applies a bucket in shared memory. The target's sectors take
// turns at the buckets, which spreads any range of indices over them all.
//
// A bucket's order differs from run to run, and the result does not. A put takes the highest position, and a
// sum is of integers, on a scale that its largest term sets.
#pragma once

#include "index/kernels/block_scan.cuh"
#include "index/kernels/scatter.cuh"

// `B` has `puts`, a thread's `items` of a tile, and how many `parts` of `capacity` elements a bucket has.
template <class P, class B>
struct BucketScatter : Scatter<P> {
  using Element = typename P::Element;
  using Half = Conditional<B::puts, Element, typename P::Value>;
  static constexpr u32 buckets = 1024, threads = 512, tile_size = threads * B::items, sector = 16;
  static DEVICE u32 entries() { return P::count * P::width; }

  // The number of an element in its bucket above the value's bits, and for a put the position plus 1.
  using Entry = Vec<u32, B::puts ? 2 : 1>;

  DEVICE u32* begins() const { return reinterpret_cast<u32*>(this->positions); }
  DEVICE u32* ends() const { return begins() + buckets; }
  DEVICE u32* dealt(u32 i) const { return ends() + buckets + u64(i) * (sizeof(Entry) / 4); }

  // Of item `i` of this thread, among all the values.
  static DEVICE u32 number(int i) { return blockIdx.x * tile_size + i * threads + threadIdx.x; }
  static DEVICE u32 bucket_of(u32 element) { return element / sector % buckets; }

  // The element of the target that each item goes to, or -1.
  DEVICE void find_elements(i32 (&found)[B::items]) const {
    typename P::Index named[B::items];
    UNROLL for (int i = 0; i < B::items; ++i) named[i] =
        this->indices[P::index_offset(min(number(i), entries() - 1) / u32(P::width))];
    UNROLL for (int i = 0; i < B::items; ++i) {
      const i32 slice = checked_index(named[i], P::bound, P::op, this->fault);
      found[i] = slice < 0 || number(i) >= entries() ? -1 : slice * u32(P::width) + number(i) % u32(P::width);
    }
  }

  DEVICE void clear_buckets() const { ends()[threadIdx.x] = 0; }

  DEVICE void count_buckets() const {
    __shared__ u32 counts[buckets];
    i32 found[B::items];
    find_elements(found);
    for (u32 b = threadIdx.x; b < buckets; b += threads) counts[b] = 0;
    __syncthreads();
    UNROLL for (int i = 0; i < B::items; ++i) {
      if (found[i] >= 0) atomicAdd(&counts[bucket_of(found[i])], 1u);
    }
    __syncthreads();
    for (u32 b = threadIdx.x; b < buckets; b += threads) atomicAdd(ends() + b, counts[b]);
  }

  DEVICE void place_buckets() const {
    ends()[threadIdx.x] = begins()[threadIdx.x] = sum_before_thread<buckets / 32>(ends()[threadIdx.x]);
  }

  // A tile is ordered in shared memory, so that the entries of one bucket leave together.
  DEVICE void deal() const {
    __shared__ u32 starts[buckets], shifts[buckets], size;
    Entry* const staged = dynamic_shared<Entry>();
    u16* const staged_buckets = dynamic_shared<u16>(tile_size * sizeof(Entry));
    // The value's bits, below the number of the tile's earlier entries in its bucket.
    u32 ranked[B::items];
    UNROLL for (int i = 0; i < B::items; ++i) {
      const u32 n = min(number(i), entries() - 1);
      ranked[i] =
          cast<Half>(this->values[P::value_start(n / u32(P::width)) + P::value_offset(n % u32(P::width))])
              .bits;
    }
    i32 found[B::items];
    find_elements(found);
    const u32 first = threadIdx.x, second = first + threads;
    starts[first] = starts[second] = 0;
    __syncthreads();
    UNROLL for (int i = 0; i < B::items; ++i) {
      if (found[i] >= 0) ranked[i] |= atomicAdd(&starts[bucket_of(found[i])], 1u) << 16;
    }
    __syncthreads();

    const u32 in_first = starts[first], in_second = starts[second];
    const u32 first_end = atomicAdd(ends() + first, in_first),
              second_end = atomicAdd(ends() + second, in_second);
    const u32 start = sum_before_thread<threads / 32>(in_first + in_second);
    starts[first] = start;
    starts[second] = start + in_first;
    if (threadIdx.x == threads - 1) size = start + in_first + in_second;
    __syncthreads();
    UNROLL for (int i = 0; i < B::items; ++i) {
      if (found[i] < 0) continue;
      const u32 element = found[i], at = starts[bucket_of(element)] + (ranked[i] >> 16);
      staged[at][0] = (element / (sector * buckets) * sector + element % sector) << 16 | u16(ranked[i]);
      if constexpr (B::puts) staged[at][1] = number(i) + 1;
      staged_buckets[at] = bucket_of(element);
    }
    shifts[first] = first_end - start;
    shifts[second] = second_end - start - in_first;
    __syncthreads();
    UNROLL for (int i = 0; i < B::items; ++i) {
      const u32 at = i * threads + threadIdx.x;
      if (at < size) store(dealt(shifts[staged_buckets[at]] + at), staged[at]);
    }
  }

  DEVICE void apply() const {
    constexpr u32 batch = 8, step = 1024;
    // Of each element: the highest position or magnitude, and the winner's bits or the two words of the sum.
    u32* const peaks = dynamic_shared<u32>();
    u32 *const lows = peaks + B::capacity, *const highs = lows + B::capacity;
    const u32 bucket = blockIdx.x / B::parts, first = blockIdx.x % B::parts * B::capacity;
    const u32 begin = begins()[bucket], end = ends()[bucket];
    for (u32 i = threadIdx.x; i < B::capacity * (B::puts ? 1 : 3); i += step) peaks[i] = 0;
    __syncthreads();

    const auto for_each_entry = [&](auto work) {
      for (u32 at = begin + threadIdx.x; at < end; at += batch * step) {
        Entry loaded[batch];
        UNROLL for (u32 i = 0; i < batch; ++i) loaded[i] =
            load<sizeof(Entry) / 4>(dealt(min(at + i * step, end - 1)));
        UNROLL for (u32 i = 0; i < batch; ++i) {
          const u32 own = (loaded[i][0] >> 16) - first, bits = bit_cast<u32>(widen(Half{u16(loaded[i][0])}));
          if (at + i * step < end && own < B::capacity)
            work(own, B::puts ? loaded[i][B::puts] : bits & 0x7fffffff, B::puts ? loaded[i][0] : bits);
        }
      }
      __syncthreads();
    };
    for_each_entry([&](u32 own, u32 weight, u32) { atomicMax(peaks + own, weight); });
    for_each_entry([&](u32 own, u32 weight, u32 bits) {
      if constexpr (B::puts) {
        if (weight == peaks[own]) lows[own] = bits;
      } else {
        // In two words, as shared memory has no 64-bit addition.
        const u64 term = fixed_point(bits, peaks[own]);
        const u32 low = term, carry = low != 0 && atomicAdd(lows + own, low) + low < low;
        atomicAdd(highs + own, u32(term >> 32) + carry);
      }
    });

    for (u32 at = threadIdx.x; at < B::capacity; at += batch * step) {
      const auto for_each_named = [&](auto work) {
        UNROLL for (u32 i = 0; i < batch; ++i) {
          const u32 own = at + i * step,
                    element = ((first + own) / sector * buckets + bucket) * sector + own % sector;
          if (own < B::capacity && peaks[own] != 0)
            work(i, own, *this->slot(element / u32(P::width), element % u32(P::width)));
        }
      };
      u16 before[batch];
      if constexpr (!B::puts) for_each_named([&](u32 i, u32, Element& target) { before[i] = target.bits; });
      for_each_named([&](u32 i, u32 own, Element& target) {
        target.bits =
            B::puts
                ? u16(lows[own])
                : cast<Element>(widen(Element{before[i]}) + sum_of(lows[own], highs[own], peaks[own])).bits;
      });
    }
  }

  // The largest term has this many bits below those of an f32. The sum of any number of terms fits in an i64.
  static constexpr int extra_bits = 63 - 24 - B::count_bits;
  static constexpr u32 infinity = 0x7f800000;

  static DEVICE i32 exponent_of(u32 bits) { return max(i32(bits >> 23 & 0xff), 1); }

  // Beside an infinite term, the two words count the positive and the negative ones.
  static DEVICE u64 fixed_point(u32 bits, u32 peak) {
    const u32 magnitude = bits & 0x7fffffff;
    if (peak >= infinity) return magnitude != infinity ? 0 : bits == magnitude ? 1 : 1ull << 32;
    const u64 significand = magnitude - ((exponent_of(bits) - 1) << 23);
    const u64 term = significand << extra_bits >> min(exponent_of(peak) - exponent_of(bits), 63);
    return bits == magnitude ? term : -term;
  }

  static DEVICE f32 sum_of(u32 low, u32 high, u32 peak) {
    if (peak >= infinity)
      return bit_cast<f32>(peak > infinity || (low != 0 && high != 0) ? 0x7fffffff
                           : high != 0                                ? peak | 1u << 31
                                                                      : peak);
    constexpr f32 unit = 1.0f / (1ull << (23 + extra_bits));
    return f32(i64(u64(high) << 32 | low)) * unit * bit_cast<f32>(exponent_of(peak) << 23);
  }
};
