#pragma once

#include <snug/pool.h>

// A graph has fixed shapes. For a batch or a length that varies, capture the step at several sizes:
//
//   Buckets forward = capture_buckets(pool, {1, 2, 4, 8}, step, Spec{{varying, 784}});
//   Tensor y = forward(x);  // 5 rows run in the graph for 8, and 5 rows come back.
//
// The step sees the padding, so it must keep it apart from the rest, as it would other rows of a batch.

namespace snug {

/// In the shape of a Spec for capture_buckets: an axis that has the bucket's size.
inline constexpr int64_t varying = -1;

struct BucketInput {
  BucketInput(Spec given, Scalar fill = 0)  // NOLINT(google-explicit-constructor)
      : spec(std::move(given)), padding(fill) {}

  Spec spec;
  Scalar padding;
};

/// A step that is captured at several sizes, whatever it returns. Copies share the graphs. Thread-safe.
class AnyBuckets {
 public:
  /// As capture_buckets, for a step that takes and returns a vector of tensors.
  AnyBuckets(Pool& pool, std::vector<int64_t> sizes, const detail::FlatStep& step,
             std::vector<BucketInput> inputs);

  /// Replays the smallest graph that holds the inputs' varying axes, which must agree. Inputs of another size
  /// are first padded at the end, in copies, and what the step writes to those is copied back. Each axis of
  /// an output that is proportional to the size is cut to match.
  ///
  /// Throws ShapeError if the inputs are past the largest size, or if an output is a fraction of the size and
  /// the step takes no size that leaves a remainder. Also throws what AnyGraph::replay throws.
  std::vector<Tensor> replay(const std::vector<Tensor>& inputs) const;

  /// The size that `size` is padded to.
  int64_t size_for(int64_t size) const;
  const AnyGraph& graph_for(int64_t size) const;

 protected:
  AnyBuckets() = default;

 private:
  struct State;
  const State& state() const;

  std::shared_ptr<const State> state_;
};

/// Buckets that are called as the step was, and return what it returned.
template <class Result = Tensor>
class Buckets : public AnyBuckets {
 public:
  /// No graphs. Using it throws Error.
  Buckets() = default;
  explicit Buckets(AnyBuckets buckets) : AnyBuckets(std::move(buckets)) {}

  template <std::convertible_to<Tensor>... Inputs>
  Result operator()(const Inputs&... inputs) const {
    return detail::from_list<Result>(replay({inputs...}));
  }
};

/// Captures `step` in `pool` once for each of `sizes`, which then needs the memory of the largest alone. Give
/// a Spec for each input, or a BucketInput to pad with something other than 0. The step is also traced at
/// a few other sizes, where it may throw, to see how its outputs follow the size.
///
/// Throws what Pool::capture throws, and ShapeError if an axis of an output depends on the size without being
/// proportional to it. The pool then holds none of the graphs.
template <class Step, std::convertible_to<BucketInput>... Inputs>
Buckets<detail::StepResult<Step, Inputs...>> capture_buckets(Pool& pool, std::vector<int64_t> sizes,
                                                             Step&& step, const Inputs&... inputs) {
  return Buckets<detail::StepResult<Step, Inputs...>>(AnyBuckets(
      pool, std::move(sizes), detail::flatten_step(step, std::index_sequence_for<Inputs...>{}), {inputs...}));
}

}  // namespace snug
