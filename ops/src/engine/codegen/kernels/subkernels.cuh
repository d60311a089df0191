// What a block of a generated kernel does before its loop: it prefetches, and finds which loop is its own.
#pragma once

#include "jit/kernels/prelude.cuh"

// A subkernel's header has this layout, with the first of its blocks in the launch.
struct SubkernelBlock {
  u32 block;
  u16 body;
  u16 first_slot;
};

// The first `Count` slots are headers, in the order of their blocks.
template <int Count>
DEVICE SubkernelBlock find_subkernel(const u64* slots) {
  int low = 0;
  UNROLL for (int length = Count; length > 1; length -= length / 2) {
    if (u32(slots[low + length / 2]) <= blockIdx.x) low += length / 2;
  }
  const u64 bits = slots[low];
  const auto header = bit_cast<SubkernelBlock>(bits);
  return {blockIdx.x - header.block, header.body, header.first_slot};
}

// For two subkernels whose blocks are spread evenly. The first header has its share of them, in units of
// 2^-32.
DEVICE SubkernelBlock alternate_subkernels(const u64* slots) {
  const u32 share = slots[0], firsts = __umulhi(blockIdx.x, share);
  const bool is_first = __umulhi(blockIdx.x + 1, share) > firsts;
  const u64 bits = slots[is_first ? 0 : 1];
  const auto header = bit_cast<SubkernelBlock>(bits);
  return {is_first ? firsts : blockIdx.x - firsts, header.body, header.first_slot};
}

// Has the grid bring `Count` ranges into L2. Each has two slots: its address and its size.
template <int Count>
DEVICE void prefetch_ranges(const u64* slots) {
  if (threadIdx.x % 32 != 0) return;
  for (u32 i = threadIdx.x / 32; i < Count; i += blockDim.x / 32) {
    const u32 bytes = slots[2 * i + 1], share = (bytes / gridDim.x | 127) + 1;
    const u64 first = u64(blockIdx.x) * share;
    if (first < bytes)
      prefetch_to_l2(global_pointer<u8>(slots[2 * i] + first), min(share, bytes - u32(first)));
  }
}
