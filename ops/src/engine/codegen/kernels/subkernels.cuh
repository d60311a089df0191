// How a block of a launch that several loops share finds its own.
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
