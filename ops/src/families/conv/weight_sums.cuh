// The gradient of the weights has few elements, each a very long sum. Several blocks share a sum, and a
// second kernel adds their parts in a fixed order.
#pragma once

#include "conv/operands.cuh"

// `position` is row-major in w.
DEVICE void put_weight_sum(T* w, Wide<T>* partial, Index part, Index position, Wide<T> sum) {
  if constexpr (parts == 1) {
    w[W::offset(position)] = cast<T>(sum);
  } else {
    partial[part * W::size + position] = sum;
  }
}

extern "C" __global__ void add_parts(T* w, const Wide<T>* partial) {
  await_inputs();
  const Index position = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (position >= W::size) return;
  Wide<T> sum = 0;
  for (Index part = 0; part < parts; ++part) sum += partial[part * W::size + position];
  w[W::offset(position)] = cast<T>(sum);
}
