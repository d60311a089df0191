#include <snug/conv.h>
#include <snug/pointwise.h>
#include <snug/settings.h>
#include <snug/views.h>

#include "conv/conv_op.h"
#include "core/tracer.h"
#include "operand_dtypes.h"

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

  /// A product reads each element many times, so a copy in the layout that suits it is cheap beside it.
  Tensor operand(const Tensor& t) const {
    const bool is_packed = Layout{t.shape(), t.strides()} == conv::packed_layout(t.shape(), channels_last);
    if (t.dtype() == dtype && (is_packed || is_depthwise())) return t;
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

struct Request {
  std::string_view op;
  int64_t rank;
  std::array<Window, 2> windows;
  int64_t groups;
  bool tf32;
};

void check(const Request& request, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  for (const Tensor& t : {x, weight, bias}) {
    if (t.defined()) detail::require_floats(t.dtype(), request.op);
  }
  for (const Window& w : request.windows) {
    if (w.stride < 1 || w.dilation < 1 || w.padding_before < 0 || w.padding_after < 0 || request.groups < 1) {
      throw Error(
          fmt::format("{}: stride ({}), dilation ({}) and groups ({}) must be positive, and padding ({}, {}) "
                      "not negative",
                      request.op, w.stride, w.dilation, request.groups, w.padding_before, w.padding_after));
    }
  }
  const auto require = [&](bool holds, std::string_view fault) {
    if (holds) return;
    throw ShapeError(fmt::format("{}: x is {} and the weight {}, with groups = {}, but {}", request.op,
                                 format_shape(x.shape()), format_shape(weight.shape()), request.groups,
                                 fault));
  };
  require(x.ndim() == request.rank && weight.ndim() == request.rank,
          fmt::format("each must have {} axes", request.rank));
  require(weight.size() > 0, "the weight must not be empty");
  require(x.shape(1) % request.groups == 0 && x.shape(1) / request.groups == weight.shape(1),
          "the weight's second axis must be the channels of one group");
  require(weight.shape(0) % request.groups == 0, "the outputs do not divide into the groups");
  if (bias.defined()) {
    require(bias.shape() == Shape{weight.shape(0)},
            fmt::format("the bias {} must have one number for each output", format_shape(bias.shape())));
  }
}

int64_t output_size(std::string_view op, int64_t size, int64_t taps, const Window& window) {
  const int64_t padded = checked_add(size, checked_add(window.padding_before, window.padding_after));
  const int64_t span = checked_add(checked_mul(taps - 1, window.dilation), 1);
  if (span > padded) {
    throw ShapeError(
        fmt::format("{}: the kernel spans {} positions, but the padded input has only {}", op, span, padded));
  }
  return (padded - span) / window.stride + 1;
}

Tensor convolve(const Request& request, const Tensor& given_x, const Tensor& weight, const Tensor& bias) {
  check(request, given_x, weight, bias);
  // One axis is a row of an image.
  const bool is_1d = request.rank == 3;
  const Tensor x = is_1d ? expand_dims(given_x, 2) : given_x;
  const Tensor w = is_1d ? expand_dims(weight, 2) : weight;
  common_device(std::array{x, w, bias.defined() ? bias : w}, request.op);

  Shape shape = {x.shape(0), w.shape(0)};
  for (int axis = 0; axis < 2; ++axis) {
    shape.push_back(output_size(request.op, x.shape(2 + axis), w.shape(2 + axis), request.windows[axis]));
  }
  const DType dtype = promote(promote(x.dtype(), w.dtype()), bias.defined() ? bias.dtype() : x.dtype());
  const Convolution convolution{
      {.windows = request.windows, .tf32 = request.tf32 && dtype == f32, .deterministic = is_deterministic()},
      {x.shape(), w.shape(), shape},
      dtype,
      conv::has_channels_last(x)};

  Tensor y = convolution.compute(Pass::y, {x, w, {}});
  if (bias.defined()) {
    // A sum is contiguous, so it is taken with the axes in their order in memory.
    y = convolution.channels_last ? moveaxis(moveaxis(y, 1, -1) + bias, -1, 1)
                                  : y + reshape(bias, {-1, 1, 1});
  }
  return is_1d ? squeeze(y, 2) : y;
}

}  // namespace

Tensor conv1d(const Arg& x, const Tensor& weight, const Tensor& bias, const Conv1dOptions& options) {
  const Window across{options.stride, options.dilation, options.padding.first, options.padding.second};
  return convolve({"conv1d", 3, {Window{}, across}, options.groups, options.tf32}, x, weight, bias);
}

Tensor conv2d(const Arg& x, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  const auto window = [&](int64_t IntPair::*axis) {
    return Window{options.stride.*axis, options.dilation.*axis, options.padding.*axis, options.padding.*axis};
  };
  return convolve(
      {"conv2d", 4, {window(&IntPair::first), window(&IntPair::second)}, options.groups, options.tf32}, x,
      weight, bias);
}

}  // namespace snug
