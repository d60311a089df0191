#include <snug/buckets.h>
#include <snug/create.h>
#include <snug/views.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/tracer.h"
#include "core/transfer.h"
#include "ir/trace.h"
#include "runtime/executable.h"

namespace snug {
namespace {

/// The shape of an output. An axis is `varying` times a count if it has that many elements for each of the
/// size.
using Pattern = Shape;

Shape at_size(Pattern pattern, int64_t size) {
  for (int64_t& extent : pattern) extent = extent < 0 ? checked_mul(-extent, size) : extent;
  return pattern;
}

std::vector<StepInput> inputs_at(const std::vector<BucketInput>& inputs, int64_t size) {
  std::vector<StepInput> sized;
  for (const BucketInput& input : inputs)
    sized.emplace_back(Spec{at_size(input.spec.shape, size), input.spec.dtype});
  return sized;
}

void check_arguments(const std::set<int64_t>& sizes, const std::vector<BucketInput>& inputs) {
  if (sizes.empty() || *sizes.begin() < 1)
    throw ShapeError("capture_buckets: it needs sizes, and each must be at least 1");
  bool varies = false;
  for (const BucketInput& input : inputs) {
    for (const int64_t extent : input.spec.shape) {
      if (extent < varying)
        throw ShapeError(fmt::format("capture_buckets: an axis cannot have size {}", extent));
      varies |= extent == varying;
    }
  }
  if (!varies) throw ShapeError("capture_buckets: no input has a `varying` axis");
}

/// From the step's outputs at two sizes or more, or at the size 1.
std::vector<Pattern> find_patterns(const std::map<int64_t, std::vector<Tensor>>& outputs) {
  const auto& [least, first] = *outputs.begin();
  const auto& last = outputs.rbegin()->second;
  std::vector<Pattern> patterns;
  for (size_t i = 0; i < std::min(first.size(), last.size()); ++i) {
    Pattern& pattern = patterns.emplace_back(first[i].shape());
    for (int64_t axis = 0; axis < std::min(first[i].ndim(), last[i].ndim()); ++axis) {
      if (pattern[axis] != last[i].shape(axis)) pattern[axis] = varying * (pattern[axis] / least);
    }
  }
  for (const auto& [size, tensors] : outputs) {
    if (tensors.size() != patterns.size()) throw ShapeError("capture_buckets: the number of outputs varies");
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].shape() == at_size(patterns[i], size)) continue;
      throw ShapeError(fmt::format(
          "capture_buckets: output {} is {} at size {} and {} at size {}, so its padding cannot be cut off",
          i, format_shape(first[i].shape()), least, format_shape((size == least ? last : tensors)[i].shape()),
          size == least ? outputs.rbegin()->first : size));
    }
  }
  return patterns;
}

Tensor leading_part(const Tensor& t, const Shape& shape) {
  return t.with_layout({shape, t.strides(), t.layout().offset});
}

/// Without a kernel where that can be, as one would be compiled for each new size.
void copy(const Tensor& to, const Tensor& from) {
  const bool is_eager = &detail::Tracer::current() == &detail::Tracer::eager();
  if (is_eager && to.is_contiguous() && from.is_contiguous() &&
      from.storage()->kind() == Storage::Kind::memory) {
    detail::transfer(to, from);
  } else {
    to.assign(from);
  }
}

}  // namespace

struct AnyBuckets::State {
  /// That of the first varying axis, if every input agrees with it.
  int64_t size_of(const std::vector<Tensor>& given) const {
    if (given.size() != inputs.size())
      throw CaptureError(
          fmt::format("replay: the step takes {} inputs, not {}", inputs.size(), given.size()));
    std::optional<int64_t> size;
    for (size_t i = 0; i < given.size(); ++i) {
      const Pattern& pattern = inputs[i].spec.shape;
      const int64_t axis = std::ranges::find(pattern, varying) - pattern.begin();
      if (!size && axis < std::min(given[i].ndim(), std::ssize(pattern))) size = given[i].shape(axis);
      const Shape expected = size ? at_size(pattern, *size) : pattern;
      if (given[i].shape() == expected) continue;
      throw ShapeError(fmt::format("replay: input {} is {}, and must be {}", i,
                                   format_shape(given[i].shape()), format_shape(expected)));
    }
    return size.value();
  }

  const std::pair<const int64_t, AnyGraph>& bucket_for(int64_t size) const {
    const auto found = graphs.lower_bound(size);
    if (found != graphs.end()) return *found;
    throw ShapeError(
        fmt::format("the size {} is past the largest that was captured, {}", size, graphs.rbegin()->first));
  }

  std::vector<BucketInput> inputs;
  std::map<int64_t, AnyGraph> graphs;
  std::vector<Pattern> outputs;
};

AnyBuckets::AnyBuckets(Pool& pool, std::vector<int64_t> sizes, const detail::FlatStep& step,
                       std::vector<BucketInput> inputs) {
  const std::set<int64_t> distinct(sizes.begin(), sizes.end());
  check_arguments(distinct, inputs);
  State made{std::move(inputs)};
  std::map<int64_t, std::vector<Tensor>> outputs;
  // The largest is the likeliest not to fit, and after it the arena need not grow.
  for (auto size = distinct.rbegin(); size != distinct.rend(); ++size) {
    const AnyGraph graph = pool.capture_list(step, inputs_at(made.inputs, *size));
    made.graphs.emplace(*size, graph);
    outputs[*size] = graph.executable().traced().outputs;
  }
  // One size does not show which axes vary.
  if (const int64_t other = *distinct.begin() - 1; distinct.size() == 1 && other > 0)
    outputs[other] = detail::trace(step, inputs_at(made.inputs, other), pool.device()).outputs;
  made.outputs = find_patterns(outputs);
  state_ = std::make_shared<State>(std::move(made));
}

const AnyBuckets::State& AnyBuckets::state() const {
  if (!state_) throw Error("these Buckets hold no captured step");
  return *state_;
}

int64_t AnyBuckets::size_for(int64_t size) const { return state().bucket_for(size).first; }

const AnyGraph& AnyBuckets::graph_for(int64_t size) const { return state().bucket_for(size).second; }

std::vector<Tensor> AnyBuckets::replay(const std::vector<Tensor>& inputs) const {
  const int64_t size = state().size_of(inputs);
  const auto& [padded_size, graph] = state_->bucket_for(size);
  if (size == padded_size) return graph.replay(inputs);

  std::vector<Tensor> padded = inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [spec, padding] = state_->inputs[i];
    const Shape shape = at_size(spec.shape, padded_size);
    if (shape == inputs[i].shape()) continue;
    padded[i] = full(shape, padding, inputs[i].dtype(), inputs[i].device());
    copy(leading_part(padded[i], inputs[i].shape()), inputs[i]);
  }
  std::vector<Tensor> outputs = graph.replay(padded);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (graph.executable().is_written()[i] && padded[i].storage() != inputs[i].storage())
      copy(inputs[i], leading_part(padded[i], inputs[i].shape()));
  }
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = leading_part(outputs[i], at_size(state_->outputs[i], size));
  return outputs;
}

}  // namespace snug
