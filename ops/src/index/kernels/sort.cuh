// A merge sort of distinct entries, which have `<` and a `last()` that is above them all.
#pragma once

#include "jit/kernels/prelude.cuh"

// Sorts this block's run of `Run` entries, a power of two, with a bitonic network in shared memory.
template <class Entry, i64 Count, int Run, class Make>
DEVICE void sort_run(Entry* sorted, Make make_entry) {
  __shared__ Entry run[Run];
  const i64 first = i64(blockIdx.x) * Run;
  for (int i = threadIdx.x; i < Run; i += blockDim.x)
    run[i] = first + i < Count ? make_entry(first + i) : Entry::last();
  __syncthreads();

  for (int size = 2; size <= Run; size *= 2) {
    for (int gap = size / 2; gap > 0; gap /= 2) {
      for (int pair = threadIdx.x; pair < Run / 2; pair += blockDim.x) {
        const int low = 2 * pair - (pair & (gap - 1));
        const Entry a = run[low], b = run[low + gap];
        const bool ascending = (low & size) == 0;
        if ((b < a) == ascending) {
          run[low] = b;
          run[low + gap] = a;
        }
      }
      __syncthreads();
    }
  }
  for (int i = threadIdx.x; i < Run && first + i < Count; i += blockDim.x) sorted[first + i] = run[i];
}

// Merges neighbouring sorted runs of `run` entries, a power of two. Each thread places one entry, by counting
// those below it in the other run.
template <i64 Count, class Entry>
DEVICE void merge_runs(const Entry* from, Entry* to, i64 run) {
  const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= Count) return;
  const Entry entry = from[i];
  const i64 other = (i & -run) ^ run;
  i64 low = other, high = other + run < Count ? other + run : Count;
  while (low < high) {
    const i64 middle = (low + high) / 2;
    if (from[middle] < entry) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  to[(i & ~run) + low - other] = entry;
}
