#include <snug/create.h>
#include <snug/pointwise.h>
#include <snug/views.h>
#include <snug/vision_layers.h>

#include <algorithm>
#include <tuple>

#include "conv/conv.h"
#include "nn/initial_weights.h"
#include "vision/checks.h"
#include "vision/norms.h"

namespace snug::nn {
namespace {

using Pair = std::pair<Tensor, Tensor>;

/// The checks of a layer that is being made.
vision::Checks checks_of(std::string_view kind, const std::string& name, int64_t channels) {
  return {kind, [name, channels] { return fmt::format("'{}' takes {} channels", name, channels); }};
}

/// The weight and the bias of a convolution, or of its transpose.
template <int Rank, class Options>
Pair add_filters(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs,
                 const PerAxis<>& kernel_size, const Options& options) {
  constexpr bool is_transposed = std::is_same_v<Options, ConvTransposeLayerOptions>;
  const vision::Checks checks =
      checks_of(fmt::format("Conv{}{}d", is_transposed ? "Transpose" : "", Rank), name, inputs);
  checks.require(std::min({inputs, outputs, options.groups}) >= 1 && inputs % options.groups == 0 &&
                     outputs % options.groups == 0,
                 "they and its {} outputs must divide into {} groups", outputs, options.groups);
  Shape shape = checks.per_axis(kernel_size, Rank, "kernel_size", 1);
  shape.insert(shape.begin(), (is_transposed ? outputs : inputs) / options.groups);
  const int64_t fan_in = element_count(shape);
  shape.insert(shape.begin(), is_transposed ? inputs : outputs);
  Tensor weight = initial_weights(shape, fan_in, options.dtype);
  // As tensor cores read it, or each replay would transpose it. A wider one is transposed as it is cast.
  if (Rank == 2 && itemsize(options.dtype) == 2)
    weight = moveaxis(contiguous(moveaxis(weight, 1, -1)), -1, 1);
  parameters.add(name + ".weight", weight);
  return {weight, options.bias
                      ? parameters.add(name + ".bias", initial_weights({outputs}, fan_in, options.dtype))
                      : Tensor()};
}

template <class Options>
Pair add_affine(Parameters& parameters, const std::string& name, int64_t channels, const Options& options) {
  if (!options.affine) return {};
  return {parameters.add(name + ".weight", ones({channels}, options.dtype)),
          parameters.add(name + ".bias", zeros({channels}, options.dtype))};
}

/// The running mean and variance, and the count of batches.
template <class Options>
std::tuple<Tensor, Tensor, Tensor> add_statistics(Parameters& parameters, const std::string& name,
                                                  int64_t channels, const Options& options) {
  if (!options.track_running_stats) return {};
  const DType dtype = compute_dtype(options.dtype);
  return {parameters.add_buffer(name + ".running_mean", zeros({channels}, dtype)),
          parameters.add_buffer(name + ".running_var", ones({channels}, dtype)),
          parameters.add_buffer(name + ".num_batches_tracked", zeros({}, i64))};
}

/// A convolution would otherwise promote its input.
Tensor in_dtype_of(const Tensor& x, const Tensor& t) { return t.defined() ? t.to(x.dtype()) : t; }

}  // namespace

template <int Rank>
Conv<Rank>::Conv(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs,
                 const PerAxis<>& kernel_size, const ConvLayerOptions& given, CallSite /*site*/)
    : options(given), scope(name) {
  std::tie(weight, bias) = add_filters<Rank>(parameters, name, inputs, outputs, kernel_size, given);
}

template <int Rank>
Tensor Conv<Rank>::operator()(const Arg& x) const {
  const Scope named(scope);
  return conv::convolve(Rank, x, in_dtype_of(x, weight), in_dtype_of(x, bias),
                        {options.stride, options.padding, options.dilation, options.groups, options.tf32,
                         options.padding_after, options.same_padding, options.winograd},
                        options.padding_mode);
}

template <int Rank>
ConvTranspose<Rank>::ConvTranspose(Parameters& parameters, const std::string& name, int64_t inputs,
                                   int64_t outputs, const PerAxis<>& kernel_size,
                                   const ConvTransposeLayerOptions& given, CallSite /*site*/)
    : options{given.stride, given.padding, given.output_padding, given.dilation,
              given.groups, given.tf32,    given.winograd},
      scope(name) {
  std::tie(weight, bias) = add_filters<Rank>(parameters, name, inputs, outputs, kernel_size, given);
}

template <int Rank>
Tensor ConvTranspose<Rank>::operator()(const Arg& x) const {
  const Scope named(scope);
  return conv::convolve_transposed(Rank, x, in_dtype_of(x, weight), in_dtype_of(x, bias), options);
}

template <int Rank>
BatchNorm<Rank>::BatchNorm(Parameters& parameters, const std::string& name, int64_t channels,
                           const BatchNormLayerOptions& given, CallSite /*site*/)
    : options(given), scope(name) {
  std::tie(weight, bias) = add_affine(parameters, name, channels, given);
  std::tie(running_mean, running_var, num_batches_tracked) =
      add_statistics(parameters, name, channels, given);
}

template <int Rank>
Tensor BatchNorm<Rank>::operator()(const Arg& x, bool training) const {
  const Scope named(scope);
  vision::Checks(fmt::format("BatchNorm{}d", Rank), x)
      .require(x.ndim() == Rank + 2 || (Rank == 1 && x.ndim() == 2), "it must have {}{} axes",
               Rank == 1 ? "2 or " : "", Rank + 2);
  const bool tracks = training && running_mean.defined();
  const Operand momentum = options.momentum || !tracks
                               ? Operand(options.momentum.value_or(0))
                               : Operand(reciprocal((num_batches_tracked + 1).to(running_mean.dtype())));
  Tensor result = vision::batch_norm(x, {running_mean, running_var, weight, bias,
                                         training || !running_mean.defined(), momentum, options.eps});
  if (tracks) num_batches_tracked += 1;
  return result;
}

GroupNorm::GroupNorm(Parameters& parameters, const std::string& name, int64_t group_count, int64_t channels,
                     const GroupNormOptions& options, CallSite /*site*/)
    : groups(group_count), eps(options.eps), scope(name) {
  checks_of("GroupNorm", name, channels)
      .require(groups >= 1 && channels % groups == 0, "they do not divide into {} groups", groups);
  std::tie(weight, bias) = add_affine(parameters, name, channels, options);
}

Tensor GroupNorm::operator()(const Arg& x) const {
  const Scope named(scope);
  return group_norm(x, groups, weight, bias, eps);
}

template <int Rank>
InstanceNorm<Rank>::InstanceNorm(Parameters& parameters, const std::string& name, int64_t channels,
                                 const InstanceNormLayerOptions& given, CallSite /*site*/)
    : options(given), scope(name) {
  std::tie(weight, bias) = add_affine(parameters, name, channels, given);
  // PyTorch's files have the count of batches, which it never changes.
  std::tie(running_mean, running_var, std::ignore) = add_statistics(parameters, name, channels, given);
}

template <int Rank>
Tensor InstanceNorm<Rank>::operator()(const Arg& x, std::optional<bool> training) const {
  const Scope named(scope);
  const vision::Checks checks(fmt::format("InstanceNorm{}d", Rank), x);
  checks.require(x.ndim() == Rank + 2, "it must have {} axes", Rank + 2);
  checks.require<Error>(training.has_value() || !running_mean.defined(),
                        "a layer with running statistics must be told whether it is training");
  return instance_norm(x, running_mean, running_var, weight, bias,
                       {!running_mean.defined() || *training, options.momentum, options.eps});
}

template struct Conv<1>;
template struct Conv<2>;
template struct Conv<3>;
template struct ConvTranspose<1>;
template struct ConvTranspose<2>;
template struct BatchNorm<1>;
template struct BatchNorm<2>;
template struct BatchNorm<3>;
template struct InstanceNorm<1>;
template struct InstanceNorm<2>;
template struct InstanceNorm<3>;

}  // namespace snug::nn
