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
#include "runtime/extent.h"

namespace snug {
namespace {

using detail::Extent;
/// The shapes of a step's outputs, for some sizes.
using Shapes = std::map<int64_t, std::vector<Shape>>;

/// An input's shape, with `size` for each `varying`.
Shape at_size(Shape shape, int64_t size) {
  std::ranges::replace(shape, varying, size);
  return shape;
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

std::vector<Shape> shapes_of(const std::vector<Tensor>& tensors) {
  std::vector<Shape> shapes;
  shapes.reserve(tensors.size());
  for (const Tensor& t : tensors) shapes.push_back(t.shape());
  return shapes;
}

/// Adds the shapes at `size`, unless the step does not take it.
bool probe(const detail::FlatStep& step, const std::vector<BucketInput>& inputs, Device device, int64_t size,
           Shapes& shapes) {
  if (size < 1) return false;
  try {
    if (!shapes.contains(size))
      shapes[size] = shapes_of(detail::trace(step, inputs_at(inputs, size), device).outputs);
    return true;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception&) {
    return false;
  }
}

/// Empty if at some size there is no such output, or it has another rank.
detail::ExtentSamples samples_of(const Shapes& shapes, size_t output, size_t rank, size_t axis) {
  detail::ExtentSamples samples;
  for (const auto& [size, outputs] : shapes) {
    if (output >= outputs.size() || outputs[output].size() != rank) return {};
    samples[size] = outputs[output][axis];
  }
  return samples;
}

[[noreturn]] void refuse_output(const Shapes& shapes, size_t output) {
  std::string seen;
  for (const auto& [size, outputs] : shapes)
    seen += fmt::format("{}{} at size {}", seen.empty() ? "" : ", ", format_shape(outputs[output]), size);
  throw ShapeError(
      fmt::format("capture_buckets: output {} is {}, so its padding cannot be cut off", output, seen));
}

/// For each axis of each output. It must give the `required` shapes. The others add sizes that show how the
/// step rounds, and the first of them that a rule fits is used.
std::vector<std::vector<Extent>> find_extents(const Shapes& required,
                                              const std::vector<Shapes>& with_probes) {
  const std::vector<Shape>& outputs = required.begin()->second;
  for (const auto& [size, others] : required) {
    if (others.size() != outputs.size()) throw ShapeError("capture_buckets: the number of outputs varies");
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (others[i].size() != outputs[i].size()) refuse_output(required, i);
    }
  }
  std::vector<std::vector<Extent>> extents(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    for (size_t axis = 0, rank = outputs[i].size(); axis < rank; ++axis) {
      std::optional<Extent> extent;
      for (const Shapes& shapes : with_probes) {
        const detail::ExtentSamples samples = samples_of(shapes, i, rank, axis);
        if (!extent && !samples.empty()) extent = detail::rounded_extent(samples);
      }
      if (!extent) extent = detail::exact_extent(samples_of(required, i, rank, axis));
      if (!extent) refuse_output(required, i);
      extents[i].push_back(*extent);
    }
  }
  return extents;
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
      const Shape& pattern = inputs[i].spec.shape;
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

  Shape output_at(size_t output, int64_t size) const {
    Shape shape;
    for (const Extent& extent : outputs[output]) {
      const std::optional<int64_t> elements = extent.at(size);
      if (!elements) {
        throw ShapeError(
            fmt::format("replay: the size {} is no multiple of {}, so output {} cannot be cut to match", size,
                        extent.per, output));
      }
      shape.push_back(*elements);
    }
    return shape;
  }

  std::vector<BucketInput> inputs;
  std::map<int64_t, AnyGraph> graphs;
  std::vector<std::vector<Extent>> outputs;
};

AnyBuckets::AnyBuckets(Pool& pool, std::vector<int64_t> sizes, const detail::FlatStep& step,
                       std::vector<BucketInput> inputs) {
  const std::set<int64_t> distinct(sizes.begin(), sizes.end());
  check_arguments(distinct, inputs);
  State made{std::move(inputs)};
  Shapes shapes;
  // The largest is the likeliest not to fit, and after it the arena need not grow.
  for (auto size = distinct.rbegin(); size != distinct.rend(); ++size) {
    const AnyGraph graph = pool.capture_list(step, inputs_at(made.inputs, *size));
    made.graphs.emplace(*size, graph);
    shapes[*size] = shapes_of(graph.executable().traced().outputs);
  }

  const auto add = [&](int64_t size, Shapes& to) {
    return probe(step, made.inputs, pool.device(), size, to);
  };
  const int64_t largest = *distinct.rbegin();
  // Rounding down shows just below the largest size, and rounding up at 1.
  std::vector<Shapes> with_probes;
  Shapes more = shapes;
  if (add(largest - 1, more)) {
    if (distinct.size() == 1) {
      shapes = more;
      add(largest / 2, more);
    }
    with_probes.push_back(more);
    if (add(1, more)) with_probes.insert(with_probes.begin(), more);
  }
  if (shapes.size() == 1 && largest > 1 && !add(largest / 2, shapes) && !add(checked_mul(largest, 2), shapes))
    throw ShapeError(fmt::format(
        "capture_buckets: the step takes no size near {}, and one size does not show which axes vary",
        largest));
  made.outputs = find_extents(shapes, with_probes);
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

  std::vector<Shape> cut(state_->outputs.size());
  for (size_t i = 0; i < cut.size(); ++i) cut[i] = state_->output_at(i, size);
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
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = leading_part(outputs[i], cut[i]);
  return outputs;
}

}  // namespace snug
