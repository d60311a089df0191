// The forward pass on Hopper. Three things overlap in each step: the copies for the next, the softmax of this
// step's scores, and the product of the last step's weights with their values.

#include "attention/kernels/panels.cuh"
#include "attention/kernels/scores.cuh"

constexpr int depth = depth_of(key_size);
using Queries = Panels<T, owned, depth>;
using Keys = Panels<T, step, depth>;
using Values = Panels<T, step, width>;

extern "C" __global__ void __launch_bounds__(threads, resident) attention(Arguments a) {
  await_inputs();
  const Share share = forward_share(a);
  const Matrix<T> k(a.k, share.batch, key_head_of(a, share.head));
  const Matrix<T> v(a.v, share.batch, key_head_of(a, share.head));
  const Queries queries{shared_start()};
  const auto keys = [&](u32 turn) { return Keys{queries.start + Queries::bytes + turn * Keys::bytes}; };
  const auto values = [&](u32 turn) { return Values{keys(2).start + turn * Values::bytes}; };

  Result out;
  RunningSoftmax softmax;
  Visits<true> visits(a, share);
  Visit visit = visits.next();
  if (!visit.exists) return softmax.finish(out, a, share);
  start_fill<key_size>(queries, Matrix<T>(a.q, share.batch, share.head), share.first, a.queries);
  start_fill<key_size>(keys(0), k, visit.first, a.keys);

  Packed<T, step> weights;
  u32 turn = 0;
  const auto start_last_values = [&] {
    pin(out), pin(weights);
    begin_products();
    start_product(out, weights, values(turn ^ 1));
    commit_products();
  };
  const auto await_last_values = [&] {
    await_products();
    pin(out), pin(weights);
  };
  const auto take_step = [&]<bool IsFirst>() {
    const Visit next = visits.next();
    Scores scores(Scores::Unset{});
    await_copies();
    begin_products();
    start_row_products<depth>(scores, queries, keys(turn));
    commit_products();
    if constexpr (!IsFirst) start_last_values();
    if (next.exists) start_fill<key_size>(keys(turn ^ 1), k, next.first, a.keys);
    start_fill<value_size>(values(turn), v, visit.first, a.keys, share.slice * width);
    await_products<IsFirst ? 0 : 1>();
    pin(scores);
    softmax.weigh(scores, a, share, visit);
    pin(scores);
    if constexpr (!IsFirst) {
      // The branch also keeps the assembler from moving the wait ahead of the softmax.
      if (softmax.has_risen()) await_last_values(), softmax.rescale(out);
      await_last_values();
    }
    weights = scores;
    visit = next;
    turn ^= 1;
  };
  take_step.operator()<true>();
  while (visit.exists) take_step.operator()<false>();
  await_copies();
  start_last_values();
  await_last_values();
  softmax.finish(out, a, share);
}
