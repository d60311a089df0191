// How a block of a launch that several loops share finds its own.
#pragma once

#include "jit/kernels/prelude.cuh"

struct SubkernelHeader {
  u32 first_block;
  u16 body;
  u16 first_slot;
};

// The first `Count` slots are headers, in the order of their blocks.
template <int Count>
DEVICE SubkernelHeader find_subkernel(const u64* slots) {
  int low = 0;
  UNROLL for (int length = Count; length > 1; length -= length / 2) {
    if (u32(slots[low + length / 2]) <= blockIdx.x) low += length / 2;
  }
  const u64 header = slots[low];
  return bit_cast<SubkernelHeader>(header);
}
