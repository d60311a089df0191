// The gradient of the weights has few elements, each a very long sum. Several blocks share a sum, and a
// second kernel adds their parts in a fixed order.
#pragma once

#include "conv/operands.cuh"

// An output's channel and tap at a flat index, in the order that `channels_last` names.
DEVICE Point tap_at(Index index, Index channels, Index height, Index width) {
  Point at{};
  if (channels_last) at.channel = take_digit(index, channels);
  at.column = take_digit(index, width);
  at.row = channels_last ? index : take_digit(index, height);
  if (!channels_last) at.channel = index;
  return at;
}

// `position` counts the outputs, and within each what `tap_at` does.
DEVICE void store_weight(const Parameters& parameters, Index position, Real sum) {
  Point at = tap_at(take_digit(position, W::size / W::count), W::channels, W::height, W::width);
  at.image = position;
  global_pointer<T>(parameters.slots[2])[W::offset(at)] = cast<T>(sum);
}

DEVICE void put_weight_sum(const Parameters& parameters, Index part, Index position, Real sum) {
  if constexpr (parts == 1) {
    store_weight(parameters, position, sum);
  } else {
    global_pointer<Real>(parameters.slots[3])[i64(part) * W::size + position] = sum;
  }
}

// A block of 8 warps takes 32 weights.
extern "C" __global__ void add_parts(const __grid_constant__ Parameters parameters) {
  await_inputs();
  if constexpr (parts > 1) {
    __shared__ Real of_warps[8][32];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const Index position = Index(blockIdx.x) * 32 + lane;
    const Real* partial = global_pointer<Real>(parameters.slots[3]) + least(position, W::size - 1);
    Real sum = 0;
    _Pragma("unroll 8") for (i64 part = warp; part < parts; part += 8) sum += partial[part * W::size];
    of_warps[warp][lane] = sum;
    __syncthreads();
    if (warp > 0 || position >= W::size) return;
    for (int other = 1; other < 8; ++other) sum += of_warps[other][lane];
    store_weight(parameters, position, sum);
  }
}
