// The steps of a merge sort of distinct entries, which have `<` and a `last()` that is above them all.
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
