// The forward pass, for any dtype, strides and card.

#include "attention/kernels/scores.cuh"
#include "attention/kernels/staging.cuh"

struct Staged {
  OwnedTile q;
  StepTile k, v;
};

extern "C" __global__ void __launch_bounds__(threads, resident) attention(Arguments a) {
  await_inputs();
  Staged& staged = *dynamic_shared<Staged>();
  const Share share = forward_share(a);
  const Matrix<T> q(a.q, share.batch, share.head);
  const Matrix<T> k(a.k, share.batch, key_head_of(a, share.head));
  const Matrix<T> v(a.v, share.batch, key_head_of(a, share.head));

  Result out;
  RunningSoftmax softmax;
  Visits<true> visits(a, share);
  bool is_first = true;
  for (Visit visit = visits.next(); visit.exists; visit = visits.next(), is_first = false) {
    Scores scores;
    for (int turn = 0; turn < slices; ++turn) {
      __syncthreads();
      const int slice = slice_at(share, turn);
      if (slices > 1 || is_first) stage<key_size>(staged.q, q, share.first, a.queries, slice);
      stage<key_size>(staged.k, k, visit.first, a.keys, slice);
      if (turn == 0) stage<value_size>(staged.v, v, visit.first, a.keys, share.slice);
      await_copies();
      add_row_products<f32_product>(scores, staged.q, staged.k);
    }
    softmax.weigh(scores, a, share, visit);
    softmax.rescale(out);
    add_product<f32_product>(out, scores, staged.v);
  }
  softmax.finish(out, a, share);
}
