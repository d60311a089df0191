// Joins the parts that the splits of the keys have left. A thread makes an element of the result.

#include "attention/kernels/scores.cuh"

extern "C" __global__ void attention_merge(const Arguments a, i64 batches) {
  const u32 element = blockIdx.x * blockDim.x + threadIdx.x, row = element / value_size,
            column = element % value_size;
  const u32 matrix = row / u32(a.queries), query = row % u32(a.queries), batch = matrix / u32(a.heads),
            head = matrix % u32(a.heads);
  await_inputs();
  if (batch >= batches) return;
  const Part* parts = &Matrix<Part>(a.parts, batch, head)(query);
  W peak = minus_infinity(), total = 0, sum = 0;
  _Pragma("unroll 8") for (int i = 0; i < a.splits; ++i) {
    const W decay = raise_peak<T>(peak, parts[i].peak),
            weight = exponential<T>(parts[i].peak - shift_for(peak));
    total = fma(total, decay, weight * parts[i].total);
    sum = fma(sum, decay, weight * parts[i].sum[column]);
  }
  Matrix<T>(a.out, batch, head)(query, column) = cast<T>(total == 0 ? 0 : sum * gain_of(a) / total);
  if (column == 0) Matrix<W>(a.log_sum_exp, batch, head)(query) = total == 0 ? 0 : peak + log(total);
}
