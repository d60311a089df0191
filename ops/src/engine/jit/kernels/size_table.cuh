// The sizes of a hand-written kernel that serves any of them: see codegen/size_table.h. They arrive as a
// parameter and are read from shared memory, which static functions can reach.
#pragma once

#include "jit/kernels/prelude.cuh"

constexpr int most_sizes = 80;

struct SizeTable {
  i64 at[most_sizes];
};

__shared__ i64 given_sizes[most_sizes];

// Stands where a specialised kernel has a constant.
template <class T, int Place>
struct Size {
  DEVICE operator T() const { return given_sizes[Place]; }
};

DEVICE void share_sizes(const SizeTable& table) {
  for (u32 i = threadIdx.x; i < most_sizes; i += blockDim.x) given_sizes[i] = table.at[i];
  __syncthreads();
}
