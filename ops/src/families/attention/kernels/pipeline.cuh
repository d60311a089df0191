// The backward pass's products, for any dtype, strides and card. sides.cuh describes the members.
#pragma once

#include "attention/kernels/sides.cuh"
#include "attention/kernels/staging.cuh"

template <bool OwnsQueries>
class Pipeline {
 public:
  DEVICE Pipeline(const Arguments& a, const Share& share, const Visit& /*first*/) : a_(a), share_(share) {}

  DEVICE void multiply(Scores& scores, Scores& d_weights, const Visit& visit, const Visit& /*next*/) {
    const Side own = side_of(a_, OwnsQueries, share_.batch, share_.head);
    const Side other = visited_side<OwnsQueries>(a_, share_, visit);
    scores = d_weights = Scores();
    for (int turn = 0; turn < slices; ++turn) {
      __syncthreads();
      const int slice = slice_at(share_, turn);
      if (slices > 1 || !visit_.exists) {
        stage<key_size>(staged_.own_for_scores, own.for_scores, share_.first, own.rows, slice);
        stage<value_size>(staged_.own_for_values, own.for_values, share_.first, own.rows, slice);
      }
      stage<key_size>(staged_.for_scores, other.for_scores, visit.first, other.rows, slice);
      stage<value_size>(staged_.for_values, other.for_values, visit.first, other.rows, slice);
      await_copies();
      add_row_products<f32_product>(scores, staged_.own_for_scores, staged_.for_scores);
      add_row_products<f32_product>(d_weights, staged_.own_for_values, staged_.for_values);
    }
    visit_ = visit;
  }

  // Columns past the end have weight 0 whatever is read for them.
  DEVICE Note note(int column) const {
    return Matrix<Note>(a_.notes, share_.batch,
                        visit_.head)(min(visit_.first + column, Index(a_.queries) - 1));
  }

  DEVICE void add(Result& d_own, const Scores& d_scores) const {
    add_product<f32_product>(d_own, d_scores, staged_.for_scores);
  }

  DEVICE void add(Result& d_k, const Scores& d_scores, Result& d_v, const Scores& weights) const {
    add_product<f32_product>(d_v, weights, staged_.for_values);
    add(d_k, d_scores);
  }

 private:
  struct Staged {
    OwnedTile own_for_scores, own_for_values;
    StepTile for_scores, for_values;
  };

  const Arguments& a_;
  const Share& share_;
  Staged& staged_ = *dynamic_shared<Staged>();
  Visit visit_ = {};
};
