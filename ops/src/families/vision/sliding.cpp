#include "vision/sliding.h"

#include <snug/create.h>
#include <snug/index.h>
#include <snug/pointwise.h>
#include <snug/views.h>

#include <numeric>

#include "core/tracer.h"
#include "reduce/row_math.h"

namespace snug::vision {
namespace {

using indexing::Coordinate;
using indexing::MappedLoop;
using loop::Value;

/// A slide as the positions see it, so that each gathers its own sum and nothing is scattered. Position
/// `period * stride + phase * dilation` sums `terms` taps, `phases` apart, of windows that are `gap` apart.
struct Polyphase {
  Polyphase(const Slide& given, int64_t size) : slide(given) {
    // A lone window has no use for its stride, which may be far longer than the axis.
    if (slide.windows == 1) slide.stride = slide.dilation == 1 ? size : 1;
    const int64_t common = std::gcd(slide.stride, slide.dilation);
    phases = slide.stride / common;
    gap = slide.dilation / common;
    if (is_in_order()) {
      lead = round_up(slide.padding, slide.stride) - slide.padding;
      first_period = ceil_div(slide.padding, slide.stride);
    }
    terms = ceil_div(checked_add(slide.taps, lead), phases);
    periods = is_in_order() ? ceil_div(size, slide.stride) : checked_add(slide.windows, (terms - 1) * gap);
  }

  /// Whether the phases of each period are consecutive positions.
  bool is_in_order() const { return slide.stride == 1 || slide.dilation == 1; }

  /// The `size` positions, from an axis of periods and phases.
  Tensor positions(const Tensor& sums, int64_t size) const {
    if (is_in_order()) return slice(sums, slide.axis, 0, size);
    const Tensor targets = expand_dims(arange(periods, sums.device()) * slide.stride, 1) +
                           arange(phases, sums.device()) * slide.dilation;
    Shape shape = sums.shape();
    shape[slide.axis] =
        std::max(checked_add(checked_mul(periods, slide.stride), checked_mul(phases, slide.dilation)),
                 slide.padding + size);
    const Tensor padded =
        index_put(zeros(shape, sums.dtype(), sums.device()), flatten(targets), sums, slide.axis);
    return slice(padded, slide.axis, slide.padding, slide.padding + size);
  }

  Slide slide;
  int64_t phases, gap, terms, periods;
  /// Taps that are imagined before the first, so that a period starts at position 0.
  int64_t lead = 0;
  int64_t first_period = 0;
};

/// A tap's row-major number in its window, from a coordinate for each axis of taps.
Coordinate tap_number(const Slides& slides, const std::vector<Coordinate>& taps) {
  Coordinate number;
  for (size_t i = 0; i < slides.size(); ++i) {
    for (Coordinate::Step& step : number.steps) step.size = checked_mul(step.size, slides[i].taps);
    number.steps.insert(number.steps.end(), taps[i].steps.begin(), taps[i].steps.end());
    number.start = checked_add(checked_mul(number.start, slides[i].taps), taps[i].start);
  }
  return number;
}

Tensor add_windows(const Tensor& windows, const Slides& slides, const Spec& spec, const Order& order,
                   const Tensor& chosen) {
  // The loop's axes are the periods and the other axes of the result, the phases, and the terms.
  const int64_t rank = std::ssize(spec.shape), count = std::ssize(slides);
  Shape shape = spec.shape, stored = spec.shape, reduced;
  shape.resize(rank + 2 * count);
  std::vector<Coordinate> window = indexing::same_axes(rank), taps;
  std::vector<Polyphase> splits;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t axis = slides[i].axis, phase = rank + i, term = rank + count + i;
    const Polyphase& split = splits.emplace_back(slides[i], spec.shape[axis]);
    shape[axis] = split.periods;
    shape[phase] = split.phases;
    shape[term] = split.terms;
    stored[axis] = checked_mul(split.periods, split.phases);
    reduced.push_back(term);
    window[axis] = {{{axis}, {term, -split.gap}}, split.first_period};
    taps.push_back({{{phase}, {term, split.phases}}, -split.lead});
  }
  Tensor sums = empty_in_order(stored, order, spec.dtype, windows.device());
  Layout target{shape, sums.strides()};
  target.strides.resize(shape.size());
  for (int64_t i = 0; i < count; ++i) {
    target.strides[rank + i] = sums.strides()[slides[i].axis];
    target.strides[slides[i].axis] *= splits[i].phases;
    target.shape[reduced[i]] = 1;
  }

  std::vector<Coordinate> at = window;
  at.insert(at.end(), taps.begin(), taps.end());
  MappedLoop loop("overlap_add", shape, windows.device(), reduced);
  Value term = loop.inside(windows.shape(), at, loop.read(windows, at), 0).widened();
  if (chosen.defined()) {
    const DType dtype = promote(chosen.dtype(), i32);
    const Value number = loop.value_of(tap_number(slides, taps)).to(dtype);
    term =
        choose(loop::apply("equal", {loop.read(chosen, window).to(dtype), number}), term, term.constant(0));
  }
  loop.store(sums.with_layout(target), reduce(loop::Reduction::sum, term));
  loop.run();
  for (const Polyphase& split : splits) sums = split.positions(sums, spec.shape[split.slide.axis]);
  return sums;
}

}  // namespace

Slides checked_slides(const Checks& checks, const Shape& shape, int64_t rank, const SlideOptions& options) {
  const Shape taps = checks.per_axis(options.kernel_size, rank, "kernel_size", 1);
  const Shape stride = checks.per_axis(options.stride, rank, "stride", 1);
  const Shape padding = checks.per_axis(options.padding, rank, "padding", 0);
  const Shape dilation = checks.per_axis(options.dilation, rank, "dilation", 1);
  Slides slides;
  for (int64_t i = 0, axis = std::ssize(shape) - rank; i < rank; ++i, ++axis) {
    const int64_t padded = checked_add(shape[axis], checked_mul(padding[i], 2));
    const int64_t span = checked_add(checked_mul(taps[i] - 1, dilation[i]), 1);
    const int64_t room = checked_add(padded - span, options.ceil_mode ? stride[i] - 1 : 0);
    checks.require(room >= 0, "the kernel spans {} positions, and the padded input has only {}", span,
                   padded);
    int64_t last = room / stride[i];
    if (options.ceil_mode && last * stride[i] >= shape[axis] + padding[i]) --last;
    slides.push_back({axis, taps[i], stride[i], padding[i], dilation[i], last + 1});
  }
  return slides;
}

Shape windows_shape(Shape shape, const Slides& slides) {
  for (const Slide& slide : slides) {
    shape[slide.axis] = slide.windows;
    shape.push_back(slide.taps);
  }
  return shape;
}

std::vector<Coordinate> tap_coordinates(int64_t rank, const Slides& slides) {
  std::vector<Coordinate> at = indexing::same_axes(rank);
  for (int64_t tap = rank; const Slide& slide : slides)
    at[slide.axis] = {{{slide.axis, slide.stride}, {tap++, slide.dilation}}, -slide.padding};
  return at;
}

Tensor copy_windows(const Tensor& x, const Slides& slides, const Order& order) {
  const auto forward = [&] {
    Tensor result = empty_in_order(windows_shape(x.shape(), slides), order, x.dtype(), x.device());
    if (x.size() == 0) return Tensor(result.assign(0));
    const std::vector<Coordinate> at = tap_coordinates(x.ndim(), slides);
    MappedLoop loop("windows", result.shape(), x.device());
    loop.store(result, loop.inside(x.shape(), at, loop.read(x, at), 0));
    loop.run();
    return result;
  };
  return detail::differentiable({x}, forward, [slides](const Backward& b) {
    const Tensor& input = b.inputs[0];
    return std::vector{overlap_add(b.grads[0], slides, input.spec(), input.layout().axes_by_stride())};
  });
}

Tensor overlap_add(const Tensor& windows, const Slides& slides, const Spec& spec, const Order& order,
                   const Tensor& chosen) {
  if (element_count(spec.shape) == 0) return empty(spec.shape, spec.dtype, windows.device());
  const auto forward = [&] { return add_windows(windows, slides, spec, order, chosen); };
  return detail::differentiable({windows, chosen}, forward, [slides](const Backward& b) {
    const Tensor grad = copy_windows(b.grads[0], slides, b.inputs[0].layout().axes_by_stride());
    const Tensor& numbers = b.inputs[1];
    if (!numbers.defined()) return std::vector{grad};
    const Shape taps(grad.shape().begin() + numbers.ndim(), grad.shape().end());
    const Tensor is_chosen = expand_dims(numbers, -1) == arange(element_count(taps), grad.device());
    return std::vector{where(unflatten(is_chosen, -1, taps), grad, 0)};
  });
}

}  // namespace snug::vision
