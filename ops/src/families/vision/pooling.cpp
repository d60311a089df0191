// A pooling is one loop that reduces each window, and its gradient is another, `overlap_add`.

#include <snug/create.h>
#include <snug/pointwise.h>
#include <snug/views.h>
#include <snug/vision.h>

#include <cmath>

#include "core/tracer.h"
#include "operand_dtypes.h"
#include "vision/sliding.h"

namespace snug::nn {
namespace {

using indexing::Coordinate;
using indexing::MappedLoop;
using loop::Reduction;
using loop::Value;
using vision::Slide;
using vision::Slides;

/// It holds no tensor, so a gradient rule may keep it.
struct Pooling {
  Pooling(std::string_view kind, const Tensor& x, int64_t rank, vision::SlideOptions options)
      : checks(fmt::format("{}_pool{}d", kind, rank), x), input(x.spec()) {
    checks.require_floats(x, "it");
    checks.require_images(x, rank);
    if (options.stride.values.empty()) options.stride = options.kernel_size;
    slides = vision::checked_slides(checks, x.shape(), rank, options);
    for (const Slide& slide : slides) {
      checks.require(slide.padding <= slide.taps / 2,
                     "the padding ({}) is more than half of the kernel's size ({})", slide.padding,
                     slide.taps);
    }
    windows = vision::windows_shape(x.shape(), slides);
    order = vision::image_order(x, x.ndim() - rank - 1);
    for (int64_t i = 0; i < rank; ++i) tap_axes.push_back(x.ndim() + i);
  }

  Shape pooled() const { return {windows.begin(), windows.end() - std::ssize(slides)}; }
  int64_t taps() const { return element_count({windows.end() - std::ssize(slides), windows.end()}); }
  Tensor result(DType dtype, Device device) const {
    return vision::empty_in_order(pooled(), order, dtype, device);
  }

  std::vector<Coordinate> tap_coordinates() const {
    std::vector<Coordinate> at = vision::tap_coordinates(std::ssize(input.shape), slides);
    // By its strides, a lone window in the corner of an image looks like any short row, and would be slower.
    const Slide& last = slides.back();
    at[last.axis].is_mapped = slides.size() > 1 && last.windows == 1 && last.taps < input.shape[last.axis];
    return at;
  }

  /// `t` has a value for each window.
  Tensor with_tap_axes(Tensor t) const {
    for (size_t i = 0; i < slides.size(); ++i) t = expand_dims(t, -1);
    return t;
  }

  Tensor spread(const Tensor& grad, const Tensor& chosen = {}) const {
    return vision::overlap_add(broadcast_to(with_tap_axes(grad), windows), slides, input, order, chosen);
  }

  vision::Checks checks;
  Spec input;
  Slides slides;
  Shape windows;
  vision::Order order;
  std::vector<int64_t> tap_axes;
};

Tensor max_pool(const Tensor& x, int64_t rank, const PerAxis<>& kernel_size, const MaxPoolOptions& options) {
  const Pooling pooling("max", x, rank,
                        {kernel_size, options.stride, options.padding, options.dilation, options.ceil_mode});
  const auto forward = [&] {
    // The gradient needs only each window's winning tap, and not `x`.
    const int64_t taps = pooling.taps();
    std::vector results = {pooling.result(x.dtype(), x.device()),
                           pooling.result(taps <= UINT8_MAX ? u8 : i64, x.device())};
    if (x.size() == 0) return results;
    const std::vector<Coordinate> at = pooling.tap_coordinates();
    MappedLoop loop(pooling.checks.op(), pooling.windows, x.device(), pooling.tap_axes);
    const Value value = loop.inside(x.shape(), at, loop.read(x, at), -INFINITY).widened();
    // The padding is numbered last, so that it loses a tie with an element of -inf.
    const Value number = loop.inside(x.shape(), at, loop.position(pooling.tap_axes), taps);
    loop.store(pooling.with_tap_axes(results[0]), reduce(Reduction::max, value));
    loop.store(pooling.with_tap_axes(results[1]), arg_reduce(Reduction::argmax, value, number));
    loop.run();
    return results;
  };
  const auto rule = [pooling](const Backward& b) {
    return std::vector{pooling.spread(b.grads[0], b.outputs[1])};
  };
  return custom_gradient({x}, forward, rule)[0];
}

/// One over the number of terms of each window's mean. It has the spatial axes if that depends on the window.
Tensor shares(const Pooling& pooling, const AvgPoolOptions& options, Device device) {
  const DType dtype = compute_dtype(pooling.input.dtype);
  if (options.divisor_override)
    return Storage::immediate(1 / static_cast<double>(*options.divisor_override), dtype, device);
  double common = 1;
  Tensor varying;
  for (const Slide& slide : pooling.slides) {
    const int64_t low = options.count_include_pad ? -slide.padding : 0;
    const int64_t high = pooling.input.shape[slide.axis] - low;
    if (low == -slide.padding && (slide.windows - 1) * slide.stride - slide.padding + slide.taps <= high) {
      common *= static_cast<double>(slide.taps);
      continue;
    }
    Shape shape(pooling.input.shape.size() - slide.axis, 1);
    shape[0] = slide.windows;
    const Tensor start = reshape(arange(slide.windows, device), shape) * slide.stride - slide.padding;
    const Tensor counts = minimum(start + slide.taps, high) - maximum(start, low);
    varying = varying.defined() ? varying * counts : counts;
  }
  return varying.defined() ? reciprocal(varying.to(dtype) * common)
                           : Storage::immediate(1 / common, dtype, device);
}

Tensor avg_pool(const Tensor& x, int64_t rank, const PerAxis<>& kernel_size, const AvgPoolOptions& options) {
  const Pooling pooling("avg", x, rank, {kernel_size, options.stride, options.padding, 1, options.ceil_mode});
  pooling.checks.require<Error>(options.divisor_override != 0, "divisor_override is 0");
  const Tensor share = shares(pooling, options, x.device());
  const auto forward = [&] {
    Tensor result = pooling.result(x.dtype(), x.device());
    if (x.size() == 0) return result;
    const std::vector<Coordinate> at = pooling.tap_coordinates();
    MappedLoop loop(pooling.checks.op(), pooling.windows, x.device(), pooling.tap_axes);
    const Value total = reduce(Reduction::sum, loop.inside(x.shape(), at, loop.read(x, at), 0).widened());
    loop.store(pooling.with_tap_axes(result), total * loop.load(pooling.with_tap_axes(share)));
    loop.run();
    return result;
  };
  return detail::differentiable({x, share}, forward, [pooling](const Backward& b) {
    // In the order of memory, as a product is contiguous.
    const auto stored = [&](const Tensor& t) {
      return permute(broadcast_to(t, pooling.pooled()), pooling.order);
    };
    const Tensor product = detail::widened(stored(b.grads[0])) * stored(b.inputs[1]);
    return std::vector{pooling.spread(vision::unpermute(product, pooling.order))};
  });
}

}  // namespace

Tensor max_pool1d(const Arg& x, const PerAxis<>& kernel_size, const MaxPoolOptions& options) {
  return max_pool(x, 1, kernel_size, options);
}
Tensor max_pool2d(const Arg& x, const PerAxis<>& kernel_size, const MaxPoolOptions& options) {
  return max_pool(x, 2, kernel_size, options);
}
Tensor max_pool3d(const Arg& x, const PerAxis<>& kernel_size, const MaxPoolOptions& options) {
  return max_pool(x, 3, kernel_size, options);
}

Tensor avg_pool1d(const Arg& x, const PerAxis<>& kernel_size, const AvgPoolOptions& options) {
  return avg_pool(x, 1, kernel_size, options);
}
Tensor avg_pool2d(const Arg& x, const PerAxis<>& kernel_size, const AvgPoolOptions& options) {
  return avg_pool(x, 2, kernel_size, options);
}
Tensor avg_pool3d(const Arg& x, const PerAxis<>& kernel_size, const AvgPoolOptions& options) {
  return avg_pool(x, 3, kernel_size, options);
}

}  // namespace snug::nn
