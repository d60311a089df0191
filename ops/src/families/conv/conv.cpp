#include "conv/conv.h"

#include <snug/index.h>
#include <snug/pointwise.h>
#include <snug/settings.h>
#include <snug/views.h>

#include <algorithm>
#include <utility>

#include "conv/conv_op.h"
#include "core/tracer.h"
#include "vision/sliding.h"

namespace snug {
namespace {

using conv::Pass;
using conv::Window;

/// What the three passes of one convolution have in common.
struct Convolution {
  conv::Settings settings;
  std::array<Shape, 3> shapes;  ///< Of x, w and y.
  DType dtype;
  bool channels_last;

  bool is_depthwise() const { return conv::is_depthwise(shapes[1], shapes[0][1]); }

  Tensor empty_packed(const Shape& shape, Device device) const {
    return empty(shape, dtype, device).with_layout(conv::packed_layout(shape, channels_last));
  }

  /// A product reads each element many times, so a copy in the layout that suits it is cheap beside it. A
  /// depthwise kernel takes any strides, so long as its threads' neighbours are near in memory.
  Tensor operand(const Tensor& t) const {
    const bool is_near =
        t.shape(1) == 1 || t.strides()[1] == 0 || vision::has_channels_last(t) == channels_last;
    if (t.dtype() == dtype && (conv::is_packed(t, channels_last) || (is_depthwise() && is_near))) return t;
    return empty_packed(t.shape(), t.device()).assign(t);
  }

  /// `known` has x, w and y, of which the one that the pass finds is not used.
  Tensor compute(Pass pass, std::vector<Tensor> known) const {
    const auto found = static_cast<size_t>(pass);
    known.erase(known.begin() + static_cast<int>(pass));
    for (Tensor& t : known) t = operand(t);

    const auto forward = [&] {
      Tensor result = empty_packed(shapes[found], common_device(known, "conv"));
      if (known[0].size() == 0 || known[1].size() == 0) return Tensor(result.assign(0));
      conv::Settings own = settings;
      own.pass = pass;
      run(std::make_shared<conv::ConvOp>(own), known, {result});
      return result;
    };
    // The sum of x * w * y is linear in each, so the gradients of any pass are the other two.
    const auto rule = [*this, found](const Backward& b) {
      std::vector<Tensor> all = b.inputs;
      all.insert(all.begin() + static_cast<ptrdiff_t>(found), operand(b.grads[0]));
      std::vector<Tensor> grads(2);
      for (size_t i = 0; i < 2; ++i) {
        if (b.wanted[i]) grads[i] = compute(static_cast<Pass>(i < found ? i : i + 1), all);
      }
      return grads;
    };
    return detail::differentiable(known, forward, rule);
  }
};

/// The checks that a convolution and its transpose share.
vision::Checks checks_of(std::string_view op, int64_t rank, const Tensor& x, const Tensor& weight,
                         const Tensor& bias, int64_t groups, bool is_transposed) {
  vision::Checks checks(op, [of_x = x.shape(), of_weight = weight.shape(), groups] {
    return fmt::format("x is {} and the weight {}, with groups = {}", format_shape(of_x),
                       format_shape(of_weight), groups);
  });
  for (const Tensor& t : {x, weight, bias}) checks.require_floats(t, "its operands");
  common_device(std::array{x, weight, bias.defined() ? bias : x}, op);
  checks.require(groups >= 1, "groups must be at least 1");
  checks.require(x.ndim() == rank + 2 && weight.ndim() == rank + 2, "each must have {} axes", rank + 2);
  checks.require(weight.size() > 0, "the weight must not be empty");
  if (is_transposed) {
    checks.require(x.shape(1) == weight.shape(0), "the weight's first axis must be the channels");
  } else {
    checks.require(x.shape(1) % groups == 0 && x.shape(1) / groups == weight.shape(1),
                   "the weight's second axis must be the channels of one group");
  }
  checks.require(weight.shape(0) % groups == 0, "the {} do not divide into the groups",
                 is_transposed ? "channels" : "outputs");
  const int64_t outputs = is_transposed ? checked_mul(weight.shape(1), groups) : weight.shape(0);
  if (bias.defined() && (bias.ndim() != 1 || bias.size() != outputs))
    checks.fail(fmt::format("the bias {} must have one number for each output", format_shape(bias.shape())));
  return checks;
}

int64_t span_of(int64_t taps, const Window& window) {
  return checked_add(checked_mul(taps - 1, window.dilation), 1);
}

/// For each spatial axis of `weight`.
std::vector<Window> windows_of(const vision::Checks& checks, const Tensor& weight,
                               const nn::Conv3dOptions& options) {
  const int64_t rank = weight.ndim() - 2;
  const Shape stride = checks.per_axis(options.stride, rank, "stride", 1);
  const Shape dilation = checks.per_axis(options.dilation, rank, "dilation", 1);
  const Shape before = checks.per_axis(options.padding, rank, "padding", 0);
  const Shape after = options.padding_after.values.empty()
                          ? before
                          : checks.per_axis(options.padding_after, rank, "padding", 0);
  std::vector<Window> windows;
  for (int64_t i = 0; i < rank; ++i) {
    Window& window = windows.emplace_back(Window{stride[i], dilation[i], before[i], after[i]});
    if (!options.same_padding) continue;
    checks.require<Error>(stride[i] == 1 && before[i] == 0 && after[i] == 0,
                          "same_padding needs a stride of 1, and no other padding");
    const int64_t lost = span_of(weight.shape(2 + i), window) - 1;
    window.padding_before = lost / 2;
    window.padding_after = lost - lost / 2;
  }
  return windows;
}

int64_t output_size(const vision::Checks& checks, int64_t size, int64_t taps, const Window& window) {
  const int64_t padded = checked_add(size, checked_add(window.padding_before, window.padding_after));
  const int64_t span = span_of(taps, window);
  checks.require(span <= padded, "the kernel spans {} positions, and the padded input has only {}", span,
                 padded);
  return (padded - span) / window.stride + 1;
}

DType promoted(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return promote(promote(x.dtype(), weight.dtype()), bias.defined() ? bias.dtype() : x.dtype());
}

/// Tensor cores are fed in words of several channels, and a picture has three. So patches that lie side by
/// side get their columns as further channels, and windows that overlap get a channel of zeros.
void widen_channels(Tensor& x, Tensor& weight, Window& across) {
  constexpr int64_t word = 4, few_channels = 16, fewest_reads = 9;
  const int64_t channels = x.shape(1), taps = weight.shape(3);
  if (channels != weight.shape(1) || channels % word == 0 || channels > few_channels || x.size() == 0) return;
  if (across.stride == taps && across.dilation == 1 && across.padding_before + across.padding_after == 0 &&
      channels * taps % word == 0) {
    for (Tensor* t : {&x, &weight})
      *t =
          flatten(moveaxis(unflatten(slice(*t, 3, 0, t->shape(3) / taps * taps), 3, {-1, taps}), 4, 1), 1, 2);
    across = {};
  } else if (channels > 2 && weight.shape(2) * taps >= fewest_reads && weight.shape(0) > few_channels) {
    for (Tensor* t : {&x, &weight}) {
      const vision::Order order = vision::image_order(*t);
      std::vector<std::pair<int64_t, int64_t>> widths(order[1] == 1 ? 3 : 1);
      widths[0].second = round_up(channels, word) - channels;
      *t = vision::unpermute(pad(permute(*t, order), widths), order);
    }
  }
}

/// The options that trade some of f32's accuracy for speed.
struct Shortcuts {
  bool tf32, winograd;
};

/// The pass for y, or for x, that takes `input` to a result of `shape`. There are one or two windows.
Tensor run_pass(Pass pass, Tensor input, Tensor weight, Shape shape, std::vector<Window> windows, DType dtype,
                Shortcuts shortcuts) {
  // One axis is a row of an image.
  const bool is_1d = windows.size() == 1;
  if (is_1d) {
    input = expand_dims(input, 2);
    weight = expand_dims(weight, 2);
    shape.insert(shape.begin() + 2, 1);
    windows.insert(windows.begin(), Window{});
  }
  const bool channels_last = vision::has_channels_last(input);
  const bool is_eager = !detail::Tracer::current().defers();
  if (pass == Pass::y && itemsize(dtype) == 2 && !is_eager) widen_channels(input, weight, windows[1]);
  Convolution convolution{{.windows = {windows[0], windows[1]},
                           .tf32 = shortcuts.tf32 && dtype == f32,
                           .winograd = shortcuts.winograd && dtype == f32,
                           .deterministic = is_deterministic(),
                           .is_eager = is_eager},
                          {input.shape(), weight.shape(), input.shape()},
                          dtype,
                          channels_last};
  convolution.shapes[static_cast<size_t>(pass)] = shape;
  const Tensor result = convolution.compute(pass, {input, weight, input});
  return is_1d ? squeeze(result, 2) : result;
}

/// The sum has its axes in memory as `x` has.
Tensor with_bias(const Tensor& y, const Tensor& bias, const Tensor& x) {
  if (!bias.defined()) return y;
  // A sum is contiguous, so it is taken with the axes in their order in memory.
  if (vision::has_channels_last(x)) return moveaxis(moveaxis(y, 1, -1) + bias, -1, 1);
  Shape shape(y.ndim() - 1, 1);
  shape[0] = bias.size();
  return y + reshape(bias, shape);
}

/// Each plane of the result is the convolution of an image whose channels hold all the taps in depth. So
/// there is one sum, which is rounded once.
Tensor convolve_planes(const Tensor& x, const Tensor& weight, const Shape& shape,
                       const std::vector<Window>& windows, DType dtype, Shortcuts shortcuts) {
  const Window& down = windows[0];
  const vision::Slide slide{2, weight.shape(2), down.stride, down.padding_before, down.dilation, shape[2]};
  const bool channels_last = vision::has_channels_last(x);
  const Tensor taps =
      vision::copy_windows(channels_last ? x : contiguous(x), {slide},
                           channels_last ? vision::Order{0, 2, 3, 4, 1, 5} : vision::Order{0, 2, 1, 5, 3, 4});
  const Tensor images = flatten(flatten(permute(taps, {0, 2, 1, 5, 3, 4}), 2, 3), 0, 1);
  const Tensor planes =
      run_pass(Pass::y, images, flatten(weight, 1, 2), {images.shape(0), shape[1], shape[3], shape[4]},
               {windows[1], windows[2]}, dtype, shortcuts);
  const Tensor y = transpose(unflatten(planes, 0, {shape[0], shape[2]}), 1, 2);
  return channels_last ? y : contiguous(y);
}

nn::PerAxis<> per_axis(IntPair pair) { return {pair.first, pair.second}; }

}  // namespace

Tensor conv::convolve(int64_t rank, const Tensor& input, const Tensor& weight, const Tensor& bias,
                      const nn::Conv3dOptions& options, std::optional<nn::PadMode> padding_mode) {
  const vision::Checks checks =
      checks_of(fmt::format("conv{}d", rank), rank, input, weight, bias, options.groups, false);
  std::vector<Window> windows = windows_of(checks, weight, options);
  Shape shape = {input.shape(0), weight.shape(0)};
  for (int64_t i = 0; i < rank; ++i)
    shape.push_back(output_size(checks, input.shape(2 + i), weight.shape(2 + i), windows[i]));

  Tensor x = input;
  if (padding_mode) {
    const vision::Order order = vision::image_order(input);
    std::vector<std::pair<int64_t, int64_t>> widths;
    for (Window& w : windows)
      widths.emplace_back(std::exchange(w.padding_before, 0), std::exchange(w.padding_after, 0));
    if (order.back() == 1) widths.emplace_back(0, 0);
    x = vision::unpermute(nn::pad(permute(input, order), widths, *padding_mode), order);
  }
  const DType dtype = promoted(x, weight, bias);
  const Shortcuts shortcuts{options.tf32, options.winograd};
  return with_bias(rank == 3 ? convolve_planes(x, weight, shape, windows, dtype, shortcuts)
                             : run_pass(Pass::y, x, weight, shape, windows, dtype, shortcuts),
                   bias, x);
}

Tensor conv::convolve_transposed(int64_t rank, const Tensor& x, const Tensor& weight, const Tensor& bias,
                                 const nn::ConvTransposeOptions& options) {
  const vision::Checks checks =
      checks_of(fmt::format("conv_transpose{}d", rank), rank, x, weight, bias, options.groups, true);
  checks.require_images(x, rank);
  const std::vector<Window> windows =
      windows_of(checks, weight, {options.stride, options.padding, options.dilation});
  const Shape extra = checks.per_axis(options.output_padding, rank, "output_padding", 0);
  Shape shape = {x.shape(0), checked_mul(weight.shape(1), options.groups)};
  std::vector<std::pair<int64_t, int64_t>> widths;
  for (int64_t i = 0; i < rank; ++i) {
    const Window& w = windows[i];
    checks.require(extra[i] < std::max(w.stride, w.dilation),
                   "output_padding ({}) must be less than the stride or the dilation", extra[i]);
    const int64_t whole = checked_add(checked_mul(x.shape(2 + i) - 1, w.stride),
                                      checked_add(span_of(weight.shape(2 + i), w), extra[i]));
    checks.require(checked_mul(w.padding_before, 2) < whole, "a padding of {} leaves none of {} positions",
                   w.padding_before, whole);
    shape.push_back(whole - 2 * w.padding_before);
    widths.emplace_back(0, extra[i] / w.stride);
  }
  // An output padding of a stride or more makes room for further windows, to which `x` gives nothing.
  Tensor input = x;
  if (std::ranges::any_of(widths, [](const auto& width) { return width.second > 0; })) {
    const vision::Order order = vision::image_order(x);
    if (order.back() == 1) widths.emplace_back(0, 0);
    input = vision::unpermute(pad(permute(x, order), widths), order);
  }
  return with_bias(run_pass(Pass::x, input, weight, shape, windows, promoted(x, weight, bias),
                            {options.tf32, options.winograd}),
                   bias, x);
}

Tensor conv1d(const Arg& x, const Tensor& weight, const Tensor& bias, const Conv1dOptions& options) {
  return conv::convolve(1, x, weight, bias,
                        {options.stride, options.padding.first, options.dilation, options.groups,
                         options.tf32, options.padding.second, options.same_padding, options.winograd});
}

Tensor conv2d(const Arg& x, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  return conv::convolve(
      2, x, weight, bias,
      {per_axis(options.stride), per_axis(options.padding), per_axis(options.dilation), options.groups,
       options.tf32, per_axis(options.padding_after.value_or(options.padding)), options.same_padding,
       options.winograd});
}

Tensor nn::conv3d(const Arg& x, const Tensor& weight, const Tensor& bias, const Conv3dOptions& options) {
  return conv::convolve(3, x, weight, bias, options);
}

Tensor nn::conv_transpose1d(const Arg& x, const Tensor& weight, const Tensor& bias,
                            const ConvTransposeOptions& options) {
  return conv::convolve_transposed(1, x, weight, bias, options);
}

Tensor nn::conv_transpose2d(const Arg& x, const Tensor& weight, const Tensor& bias,
                            const ConvTransposeOptions& options) {
  return conv::convolve_transposed(2, x, weight, bias, options);
}

}  // namespace snug
