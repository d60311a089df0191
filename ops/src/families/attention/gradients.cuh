// The gradients of attention. With the weights p = exp(score - log_sum_exp) computed again, a score's
// gradient is p * (d_out . v - d_out . out). One part sums over keys and one over queries: that computes the
// scores twice, but needs no atomics.
//
// log_sum_exp is rounded at the size of the scores, and beside a mask of -1e9 nothing is left of the
// logarithm. So it serves only as a shift: the first part adds the weights up again, and both divide by that
// sum.
//
// The host also defines `wants_d_mask`.
#pragma once

#include "attention/tiles.cuh"

// Two operands with the block's own rows, and two with the rows that it is visiting.
struct Staged {
  OwnedTile own_for_scores, own_for_values;
  StepTile for_scores, for_values;
};

// The rows of one kind: q and d_out, or k and v.
struct Side {
  Matrix<T> for_scores, for_values;
  i64 rows;
};

DEVICE Side query_side(const Arguments& a, i64 batch, i64 head) {
  return {{a.q, batch, head}, {a.d_out, batch, head}, a.queries};
}

DEVICE Side key_side(const Arguments& a, i64 batch, i64 head) {
  return {{a.k, batch, head}, {a.v, batch, head}, a.keys};
}

// The products q . k and d_out . v between the block's rows and the other side's from `first` on.
DEVICE void multiply(Scores& scores, Scores& d_weights, Staged& staged, const Share& share, const Side& own,
                     const Side& other, i64 first, bool is_first_visit) {
  for (int turn = 0; turn < slices; ++turn) {
    __syncthreads();
    const int slice = share.slice_at(turn);
    if (slices > 1 || is_first_visit) {
      stage<key_size>(staged.own_for_scores, own.for_scores, share.first, own.rows, slice);
      stage<value_size>(staged.own_for_values, own.for_values, share.first, own.rows, slice);
    }
    stage<key_size>(staged.for_scores, other.for_scores, first, other.rows, slice);
    stage<value_size>(staged.for_values, other.for_values, first, other.rows, slice);
    __syncthreads();
    add_row_products(scores, staged.own_for_scores, staged.for_scores);
    add_row_products(d_weights, staged.own_for_values, staged.for_values);
  }
}

// d_out . out for a query, by its quad.
DEVICE W baseline_of(const Arguments& a, const Share& share, i64 query) {
  const Matrix<T> out(a.out, share.batch, share.head);
  const Matrix<T> d_out(a.d_out, share.batch, share.head);
  W sum = 0;
  for (int column = lane_id() % 4 * lanes; query < a.queries && column < value_size; column += 4 * lanes) {
    const auto x = load<lanes>(&out(query, column));
    const auto y = load<lanes>(&d_out(query, column));
    UNROLL for (int i = 0; i < lanes; ++i) sum += widen(x[i]) * widen(y[i]);
  }
  return sum_over_lanes<4>(sum);
}

// Calls `function(element, block, half, i)` for this thread's part of d_mask in a tile of scores.
template <class Function>
DEVICE void for_each_d_mask(const Arguments& a, const Share& share, i64 first_key, Function function) {
  Scores().for_each([&](int block, int half, int i) {
    const i64 query = share.first + Scores::row(half);
    const i64 key = first_key + Scores::column(block, i);
    if (share.slice == 0 && query < a.queries && key < a.keys)
      function(Matrix<W>(a.d_mask, share.batch, share.head)(query, key), block, half, i);
  });
}

// Writes d_q, d_mask and the notes of some queries.
DEVICE void find_d_queries(const Arguments& a, const Share& share) {
  Staged& staged = *dynamic_shared<Staged>();
  const Side queries = query_side(a, share.batch, share.head);
  const Side keys = key_side(a, share.batch, share.head / (a.heads / a.key_heads));

  Vec<W, 2> log_sum_exp = {}, baseline;
  UNROLL for (int half = 0; half < 2; ++half) {
    const i64 query = share.first + Scores::row(half);
    baseline[half] = baseline_of(a, share, query);
    if (query < a.queries) log_sum_exp[half] = Matrix<W>(a.log_sum_exp, share.batch, share.head)(query);
  }

  Result d_q;
  Vec<W, 2> total = {};
  const i64 end = wants_d_mask ? a.keys : end_of_keys(a, share.first);
  for (i64 first_key = 0; first_key < end; first_key += step) {
    Scores scores, d_scores;
    multiply(scores, d_scores, staged, share, queries, keys, first_key, first_key == 0);
    scale_and_mask<true>(scores, a, share.batch, share.head, share.first, first_key);
    scores.for_each([&](int block, int half, int i) {
      const W weight = exponential<T>(scores.at[block][half][i] - log_sum_exp[half]);
      total[half] += weight;
      d_scores.at[block][half][i] = weight * (d_scores.at[block][half][i] - baseline[half]);
    });
    if constexpr (wants_d_mask) {
      for_each_d_mask(a, share, first_key,
                      [&](W& d_mask, int block, int half, int i) { d_mask = d_scores.at[block][half][i]; });
    }
    add_product(d_q, d_scores, staged.for_scores);
  }

  Vec<W, 2> correction, factor;
  UNROLL for (int half = 0; half < 2; ++half) {
    const W sum = sum_over_lanes<4>(total[half]);
    correction[half] = sum == 0 ? 0 : 1 / sum;
    factor[half] = correction[half] * W(a.scale);
    const i64 query = share.first + Scores::row(half);
    if (share.slice == 0 && lane_id() % 4 == 0 && query < a.queries)
      store(&Matrix<W>(a.notes, share.batch, share.head)(query), Vec<W, 2>{baseline[half], correction[half]});
  }
  for (i64 first_key = 0; wants_d_mask && first_key < end; first_key += step)
    for_each_d_mask(a, share, first_key, [&](W& d_mask, int, int half, int) { d_mask *= correction[half]; });
  write<key_size>(Matrix<T>(a.d_q, share.batch, share.head), share, a.queries, d_q, factor);
}

// Writes d_k and d_v of some keys, from the notes of all the queries that share them.
DEVICE void find_d_keys(const Arguments& a, const Share& share) {
  Staged& staged = *dynamic_shared<Staged>();
  const Side keys = key_side(a, share.batch, share.head);
  const i64 group = a.heads / a.key_heads;
  const i64 start = causal && share.first > last_key(a, 0) ? share.first - last_key(a, 0) : 0;

  Result d_k, d_v;
  for (i64 head = share.head * group; head < (share.head + 1) * group; ++head) {
    const Side queries = query_side(a, share.batch, head);
    const Matrix<W> log_sum_exp(a.log_sum_exp, share.batch, head);
    const Matrix<W> notes(a.notes, share.batch, head);
    for (i64 first_query = start; first_query < a.queries; first_query += step) {
      Scores weights, d_scores;
      multiply(weights, d_scores, staged, share, keys, queries, first_query, first_query == start);
      scale_and_mask<false>(weights, a, share.batch, head, first_query, share.first);
      // Columns past the end have weight 0 whatever is read for them, so they read the last query's values.
      const int last_column = a.queries - first_query < step ? a.queries - first_query - 1 : step - 1;
      weights.for_each([&](int block, int half, int i) {
        const int column = weights.column(block, i);
        const i64 query = first_query + (column < last_column ? column : last_column);
        const Vec<W, 2> note = load<2>(&notes(query));
        const W baseline = note[0], correction = note[1];
        W& weight = weights.at[block][half][i];
        weight = exponential<T>(weight - log_sum_exp(query)) * correction;
        d_scores.at[block][half][i] = weight * (d_scores.at[block][half][i] - baseline);
      });
      add_product(d_v, weights, staged.for_values);
      add_product(d_k, d_scores, staged.for_scores);
    }
  }
  write<key_size>(Matrix<T>(a.d_k, share.batch, share.head), share, a.keys, d_k, splat<2>(W(a.scale)));
  write<value_size>(Matrix<T>(a.d_v, share.batch, share.head), share, a.keys, d_v, splat<2>(W(1)));
}
