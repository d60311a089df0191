// A merge sort of distinct entries, which have `<` and a `last()` that is above them all.
#pragma once

#include "jit/kernels/prelude.cuh"

// Sorts each run of `Run` among `Size` entries in shared memory, with a bitonic network. Both are powers of
// two. The whole block calls it, and it starts and ends with a barrier.
template <int Run, class Entry, int Size>
DEVICE void sort_in_block(Entry (&entries)[Size]) {
  __syncthreads();
  UNROLL for (int size = 2; size <= Run; size *= 2) {
    UNROLL for (int gap = size / 2; gap > 0; gap /= 2) {
      for (int pair = threadIdx.x; pair < Size / 2; pair += blockDim.x) {
        const int low = 2 * pair - (pair & (gap - 1));
        const Entry a = entries[low], b = entries[low + gap];
        const bool ascending = (low & size & (Run - 1)) == 0;
        if ((b < a) == ascending) {
          entries[low] = b;
          entries[low + gap] = a;
        }
      }
      // While gaps are at most 32, a warp's pairs stay among its own 64 entries.
      const int next_gap = gap > 1 ? gap / 2 : size;
      if (Size >= 64 && gap <= 32 && next_gap <= 32) {
        __syncwarp();
      } else {
        __syncthreads();
      }
    }
  }
  __syncthreads();
}

// The place of an entry of run `own` in the merge of `Ways` sorted runs, which start `stride` apart, less its
// place in its own run. The searches advance together, so that their loads overlap.
template <int Ways, class Integer, class Entry, class SizeOf>
DEVICE Integer count_below(Entry entry, int own, const Entry* runs, Integer stride, SizeOf size_of) {
  Integer below[Ways - 1] = {}, step = 1;
  while (step <= stride / 2) step *= 2;
  for (; step > 0; step /= 2) {
    UNROLL for (int i = 0; i < Ways - 1; ++i) {
      const int other = i + (i >= own);
      const Integer probe = below[i] + step;
      const bool is_inside = probe <= size_of(other);
      const Entry found = runs[is_inside ? other * stride + probe - 1 : 0];
      below[i] += is_inside & (found < entry) ? step : 0;
    }
  }
  Integer total = 0;
  UNROLL for (int i = 0; i < Ways - 1; ++i) total += below[i];
  return total;
}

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
