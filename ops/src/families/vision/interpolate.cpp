// Each way to resize is a band of weights for each axis. Positions are exact fractions, so they stay right on
// axes that are too long for a float to count.

#include <snug/create.h>
#include <snug/pointwise.h>
#include <snug/reduce.h>
#include <snug/views.h>
#include <snug/vision.h>
#include <snug/windows.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

#include "vision/checks.h"
#include "vision/filters.h"
#include "vision/resample.h"

namespace snug::nn {
namespace {

using vision::Band;

/// One axis, on which the outputs lie `step / divisor` inputs apart.
struct Resize {
  int64_t axis;
  int64_t inputs;
  int64_t outputs;
  int64_t step = inputs;
  int64_t divisor = outputs;
};

struct Filter {
  Band band;
  /// In f64.
  Tensor weights;
};

/// The last convergent of the continued fraction of `value` whose terms are small enough to multiply sizes.
std::pair<int64_t, int64_t> as_fraction(double value) {
  constexpr double largest = 0x1p26;
  std::pair<int64_t, int64_t> before{1, 0}, fraction{static_cast<int64_t>(value), 1};
  for (double rest = value - std::floor(value); rest > 0;) {
    const double whole = std::floor(1 / rest);
    rest = 1 / rest - whole;
    if (fraction.first > 0 && whole * static_cast<double>(fraction.second) > largest) break;
    const auto term = static_cast<int64_t>(whole);
    before = std::exchange(fraction, {checked_add(checked_mul(term, fraction.first), before.first),
                                      checked_add(checked_mul(term, fraction.second), before.second)});
  }
  return fraction;
}

/// Throws unless the arithmetic of a band and of its transpose, a few sums of two products, fits 64 bits.
void to_lowest_terms(Resize& r) {
  const int64_t common = std::gcd(r.step, r.divisor);
  r.step /= common;
  r.divisor /= common;
  checked_mul(checked_add(checked_mul(checked_add(r.outputs, 8), r.step),
                          checked_mul(checked_add(r.inputs, 8), r.divisor)),
              8);
}

Filter one_tap(const Resize& r, bool is_exact) {
  return {{r.axis, r.outputs, 2 * r.step, is_exact ? r.step : 0, 2 * r.divisor, 1}};
}

Filter area(const Resize& r, Device device) {
  const int64_t longest = ceil_div(r.step + r.divisor - 1, r.divisor);
  const Band band{r.axis, r.outputs, r.step, 0, r.divisor, longest, true};
  const Tensor start = band.rows(device) * r.step;
  const Tensor count =
      floor_divide(start + (r.step + r.divisor - 1), r.divisor) - floor_divide(start, r.divisor);
  return {band, where(arange(longest, device) < count, reciprocal(count.to(f64)), 0)};
}

/// A filter of `radius` inputs to either side.
Filter smooth(const Resize& r, int64_t radius, const InterpolateOptions& options, Device device) {
  // In these units an output is at `o * step + centre`. PyTorch's antialiasing does not align the centres.
  const int64_t unit = 2 * r.divisor, step = 2 * r.step;
  const int64_t centre = options.align_corners && !options.antialias ? 0 : r.step - r.divisor;
  const int64_t width = options.antialias ? std::max(step, unit) : unit;
  const Band band{r.axis,
                  r.outputs,
                  step,
                  centre - radius * width + unit,
                  unit,
                  ceil_div(2 * radius * width, unit),
                  options.antialias};

  const Tensor positions = band.positions(device);
  const Tensor points = band.rows(device) * step + centre;
  const auto distance = [&](const Tensor& from, const Tensor& to) {
    return (from - to * unit).to(f64) / width;
  };
  const Tensor is_inside = (positions >= 0) & (positions < r.inputs);
  if (options.antialias) {
    const Tensor away = distance(points, positions);
    const Tensor weights = where(is_inside, radius == 1 ? vision::tent(away) : vision::cubic(away, -0.5), 0);
    return {band, weights / sum(weights, 1, true)};
  }
  if (radius == 1) return {band, vision::tent(distance(clip(points, 0, (r.inputs - 1) * unit), positions))};
  // The edges repeat, so the pixel at each also gets the weights of the two beyond it.
  const Tensor away = distance(points, positions);
  const auto beyond = [&](int64_t edge, int64_t side) {
    return where(positions == edge, vision::cubic(away - side) + vision::cubic(away - 2 * side), 0);
  };
  return {band, where(is_inside, vision::cubic(away), 0) + beyond(0, -1) + beyond(r.inputs - 1, 1)};
}

Tensor resized(const std::string& name, const Tensor& x, std::vector<Resize> resizes,
               const InterpolateOptions& options) {
  for (Resize& r : resizes) to_lowest_terms(r);
  const vision::Order order = vision::image_order(x, resizes[0].axis - 1);
  const auto all = [&](const auto& holds) { return std::ranges::all_of(resizes, holds); };
  const bool is_nearest =
      options.mode == Interpolation::nearest || options.mode == Interpolation::nearest_exact;
  const auto repeats = [](const Resize& r) { return r.step == 1 && r.divisor * r.inputs == r.outputs; };
  if (all([](const Resize& r) { return r.inputs == r.outputs; }) || (is_nearest && all(repeats))) {
    // Its gradient is a plain sum, which needs no weights.
    Shape shape = x.shape(), sizes;
    for (const Resize& r : resizes) shape[r.axis] = r.outputs;
    for (const int64_t axis : order) sizes.push_back(shape[axis]);
    if (x.size() == 0) return empty(shape, x.dtype(), x.device());
    return vision::unpermute(upsample_nearest(permute(x, order), sizes), order);
  }

  std::vector<Band> bands;
  std::vector<Tensor> weights;
  for (const Resize& r : resizes) {
    if (r.inputs == r.outputs) continue;
    const Filter filter =
        is_nearest ? one_tap(r, options.mode == Interpolation::nearest_exact)
        : options.mode == Interpolation::area
            ? area(r, x.device())
            : smooth(r, options.mode == Interpolation::bicubic ? 2 : 1, options, x.device());
    bands.push_back(filter.band);
    weights.push_back(is_nearest ? Tensor() : filter.weights.to(compute_dtype(x.dtype())));
  }
  return vision::resample(name, x, bands, weights, order);
}

void check_mode(const vision::Checks& checks, const Tensor& x, const InterpolateOptions& options) {
  using enum Interpolation;
  const Interpolation mode = options.mode;
  const int64_t rank = mode == linear                        ? 1
                       : mode == bilinear || mode == bicubic ? 2
                       : mode == trilinear                   ? 3
                                                             : 0;
  checks.require(x.ndim() >= 3 && x.ndim() <= 5, "it must have 3 to 5 axes");
  checks.require(rank == 0 || x.ndim() == rank + 2, "this mode is for {} axes", rank + 2);
  checks.require_images(x, x.ndim() - 2);
  if (mode != nearest && mode != nearest_exact) checks.require_floats(x, "it");
  checks.require<Error>(!options.align_corners || rank > 0,
                        "align_corners is for the linear and cubic modes");
  checks.require<Error>(!options.antialias || rank == 2, "antialias is for the bilinear and bicubic modes");
}

}  // namespace

Tensor interpolate(const Arg& x, const InterpolateOptions& options) {
  const vision::Checks checks("interpolate", x);
  check_mode(checks, x, options);
  const bool has_size = !options.size.values.empty();
  checks.require<Error>(has_size == options.scale_factor.values.empty(), "give either size or scale_factor");

  const int64_t rank = x.ndim() - 2;
  std::vector<Resize> resizes;
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t inputs = x.shape(2 + i);
    const double factor = has_size ? 0 : checks.per_axis(options.scale_factor, rank, "scale_factor")[i];
    const double scaled = std::floor(static_cast<double>(inputs) * factor);
    checks.require(has_size || (scaled >= 1 && scaled < 0x1p62), "a scale_factor of {} gives a size of {}",
                   factor, scaled);
    Resize r{2 + i, inputs,
             has_size ? checks.per_axis(options.size, rank, "size", 1)[i] : static_cast<int64_t>(scaled)};
    if (options.align_corners) {
      r.step = r.outputs > 1 ? inputs - 1 : 0;
      r.divisor = std::max<int64_t>(r.outputs - 1, 1);
    } else if (!has_size && options.mode != Interpolation::area) {
      std::tie(r.divisor, r.step) = as_fraction(factor);
    }
    resizes.push_back(r);
  }
  return resized("interpolate", x, resizes, options);
}

Tensor adaptive_avg_pool2d(const Arg& x, const PerAxis<>& output_size) {
  const vision::Checks checks("adaptive_avg_pool2d", x);
  checks.require_floats(x, "it");
  checks.require_images(x, 2);
  const Shape sizes = checks.per_axis(output_size, 2, "output_size", 1);
  const int64_t height = x.shape(-2), width = x.shape(-1);
  if (sizes == Shape{1, 1}) return mean(x, {-2, -1}, true);
  if (height % sizes[0] == 0 && width % sizes[1] == 0)
    return avg_pool2d(x, {height / sizes[0], width / sizes[1]});
  return resized(checks.op(), x, {{x.ndim() - 2, height, sizes[0]}, {x.ndim() - 1, width, sizes[1]}},
                 {.mode = Interpolation::area});
}

}  // namespace snug::nn
