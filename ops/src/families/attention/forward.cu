// Attention with a running softmax: when a tile raises a query's largest score, what was summed so far is
// scaled down to match.

#include "attention/tiles.cuh"

struct Staged {
  OwnedTile q;
  StepTile k, v;
};

extern "C" __global__ void __launch_bounds__(threads) attention(Arguments a) {
  await_inputs();
  Staged& staged = *dynamic_shared<Staged>();
  const Share share(blockIdx.x, a.heads, a.queries, true);
  if constexpr (is_cached) {
    const i64 position = Matrix<i64>(a.position, share.batch, 0)(0);
    a.keys = position >= 0 && position <= a.keys - a.queries ? position + a.queries : 0;
  }
  const i64 key_head = share.head / (a.heads / a.key_heads);
  const Matrix<T> q(a.q, share.batch, share.head);
  const Matrix<T> k(a.k, share.batch, key_head);
  const Matrix<T> v(a.v, share.batch, key_head);

  Result out;
  auto peak = splat<2>(W(minus_infinity()));
  auto total = splat<2>(W(0));
  const i64 end = end_of_keys(a, share.first);
  for (i64 first_key = 0; first_key < end; first_key += step) {
    Scores scores;
    for (int turn = 0; turn < slices; ++turn) {
      __syncthreads();
      const int slice = share.slice_at(turn);
      if (slices > 1 || first_key == 0) stage<key_size>(staged.q, q, share.first, a.queries, slice);
      stage<key_size>(staged.k, k, first_key, a.keys, slice);
      if (turn == 0) stage<value_size>(staged.v, v, first_key, a.keys, share.slice);
      __syncthreads();
      add_row_products(scores, staged.q, staged.k);
    }
    scale_and_mask<true>(scores, a, share.batch, share.head, share.first, first_key);

    const auto old_peak = peak;
    scores.for_each(
        [&](int block, int half, int i) { peak[half] = fmax(peak[half], scores.at[block][half][i]); });
    Vec<W, 2> shift, decay;
    UNROLL for (int half = 0; half < 2; ++half) {
      peak[half] = fmax(peak[half], shuffle_xor(peak[half], 1));
      peak[half] = fmax(peak[half], shuffle_xor(peak[half], 2));
      shift[half] = shift_for(peak[half]);
      decay[half] = exponential<T>(old_peak[half] - shift[half]);
      total[half] *= decay[half];
    }
    out.for_each([&](int block, int half, int i) { out.at[block][half][i] *= decay[half]; });
    scores.for_each([&](int block, int half, int i) {
      W& weight = scores.at[block][half][i];
      weight = exponential<T>(weight - shift[half]);
      total[half] += weight;
    });
    add_product(out, scores, staged.v);
  }

  Vec<W, 2> inverse;
  UNROLL for (int half = 0; half < 2; ++half) {
    const W sum = sum_over_lanes<4>(total[half]);
    inverse[half] = sum == 0 ? 0 : 1 / sum;
    const i64 query = share.first + out.row(half);
    if (share.slice == 0 && lane_id() % 4 == 0 && query < a.queries) {
      Matrix<W>(a.log_sum_exp, share.batch, share.head)(query) = sum == 0 ? 0 : peak[half] + log(sum);
    }
  }
  write<value_size>(Matrix<T>(a.out, share.batch, share.head), share, a.queries, out, inverse);
}
