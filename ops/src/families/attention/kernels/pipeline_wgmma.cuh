// The backward pass's products on Hopper. The next visit's rows arrive during this one's products, and the
// multiprocessor's other blocks use the tensor cores between them. sides.cuh describes the members.
#pragma once

#include "attention/kernels/panels.cuh"
#include "attention/kernels/sides.cuh"

template <bool OwnsQueries>
class Pipeline {
 public:
  DEVICE Pipeline(const Arguments& a, const Share& share, const Visit& first) : a_(a), share_(share) {
    if (!first.exists) return;
    const Side own = side_of(a, OwnsQueries, share.batch, share.head);
    start_fill<key_size>(own_rows(0), own.for_scores, share.first, own.rows);
    start_fill<value_size>(own_rows(1), own.for_values, share.first, own.rows);
    fetch(first);
  }

  DEVICE void multiply(Scores& scores, Scores& d_weights, const Visit& /*visit*/, const Visit& next) {
    turn_ ^= 1;
    await_copies();
    begin_products();
    start_row_products<depth_of(key_size)>(scores, own_rows(0), visited_rows(turn_, 0));
    start_row_products<depth_of(value_size)>(d_weights, own_rows(1), visited_rows(turn_, 1));
    commit_products();
    if (next.exists) fetch(next);
    await_products();
    pin(scores), pin(d_weights);
  }

  DEVICE Note note(int column) const { return dynamic_shared<Note>(notes_at(turn_))[column]; }

  DEVICE void add(Result& d_own, const Scores& d_scores) const {
    Packed left(d_scores);
    start_adding(d_own, left, 0);
    await_products();
    pin(d_own), pin(left);
  }

  DEVICE void add(Result& d_k, const Scores& d_scores, Result& d_v, const Scores& weights) const {
    Packed left(weights);
    start_adding(d_v, left, 1);
    add(d_k, d_scores);
    pin(d_v), pin(left);
  }

 private:
  using Owned = Panels<T, owned, slices * width>;
  using Visited = Panels<T, step, slices * width>;

  // `operand` is 0 for the scores, and 1 for the values.
  static DEVICE Owned own_rows(int operand) { return {shared_start() + operand * Owned::bytes}; }
  static DEVICE Visited visited_rows(u32 turn, int operand) {
    return {own_rows(2).start + (2 * turn + operand) * Visited::bytes};
  }
  // From the start of shared memory.
  static DEVICE u32 notes_at(u32 turn) {
    return 2 * Owned::bytes + 4 * Visited::bytes + turn * step * sizeof(Note);
  }

  DEVICE void fetch(const Visit& visit) const {
    const Side other = visited_side<OwnsQueries>(a_, share_, visit);
    start_fill<key_size>(visited_rows(turn_ ^ 1, 0), other.for_scores, visit.first, other.rows);
    start_fill<value_size>(visited_rows(turn_ ^ 1, 1), other.for_values, visit.first, other.rows);
    if (OwnsQueries || threadIdx.x >= step) return;
    const Index query = visit.first + Index(threadIdx.x);
    start_copy(shared_start() + notes_at(turn_ ^ 1) + threadIdx.x * sizeof(Note),
               &Matrix<Note>(a_.notes, share_.batch, visit.head)(query), query < other.rows);
  }

  DEVICE void start_adding(Result& sum, Packed<T, step>& left, int operand) const {
    pin(sum), pin(left);
    begin_products();
    start_product(sum, left, visited_rows(turn_, operand), share_.slice * width);
    commit_products();
  }

  const Arguments& a_;
  const Share& share_;
  u32 turn_ = 1;
};
