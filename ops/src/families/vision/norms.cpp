// Batch, group and instance norm differ only in the axes of their statistics.

#include "vision/norms.h"

#include <snug/create.h>
#include <snug/op.h>
#include <snug/pointwise.h>
#include <snug/reduce.h>
#include <snug/views.h>
#include <snug/vision.h>

#include <algorithm>

#include "operand_dtypes.h"
#include "vision/checks.h"
#include "vision/memory_order.h"

namespace snug {
namespace {

using detail::widened;
using vision::Checks;
using vision::Norm;

void check(const Checks& checks, const Tensor& x, const Norm& norm, int64_t least_rank) {
  checks.require_floats(x, "it");
  checks.require(x.ndim() >= least_rank, "it must have {} axes or more", least_rank);
  std::vector<Tensor> operands = {x};
  for (const auto& [name, t] :
       {std::pair{"running_mean", norm.running_mean}, std::pair{"running_var", norm.running_var},
        std::pair{"the weight", norm.weight}, std::pair{"the bias", norm.bias}}) {
    if (!t.defined()) continue;
    checks.require_floats(t, name);
    if (t.ndim() != 1 || t.size() != x.shape(1))
      checks.fail(fmt::format("{} {} must have one number for each channel", name, format_shape(t.shape())));
    operands.push_back(t);
  }
  common_device(operands, checks.op());
  checks.require<Error>(norm.eps >= 0, "eps ({}) must not be negative", norm.eps);
  checks.require<Error>(norm.running_mean.defined() == norm.running_var.defined(),
                        "running_mean and running_var go together");
  checks.require<Error>(norm.uses_input || norm.running_mean.defined(),
                        "there are no running statistics to use");
}

/// `statistics` has a row for each image, or one for the batch.
void track(const Tensor& running, const Tensor& statistics, double factor, const Operand& momentum) {
  const Tensor rows = reshape(statistics, {-1, running.size()});
  const Tensor old = widened(running);
  const Tensor latest = (rows.shape(0) == 1 ? select(rows, 0, 0) : mean(rows, 0)) * factor;
  running.assign(old + (latest - old) * momentum);
}

Tensor times(const Tensor& t, const Tensor& weight) { return weight.defined() ? t * weight : t; }

/// `operands` are x, the weight and the bias.
Tensor scaled(const std::vector<Tensor>& operands, const Tensor& average, const Tensor& variance,
              double eps) {
  const Tensor y = (widened(operands[0]) - average) * times(rsqrt(variance + eps), operands[1]);
  return (operands[2].defined() ? y + operands[2] : y).to(operands[0].dtype());
}

/// The outputs are the result, the mean and the variance, of which the last two have gradients only in a
/// second derivative. One pass sums over each channel's `positions`, and all the other sums follow from
/// those.
std::vector<Tensor> gradients(const Backward& b, const Shape& positions, int64_t within_group, double eps) {
  const Tensor centred = widened(b.inputs[0]) - b.outputs[1];
  const Tensor g = widened(b.grads[0].defined() ? b.grads[0] : zeros_like(centred));
  const Tensor inverse = rsqrt(b.outputs[2] + eps);
  const Tensor scale = times(inverse, b.inputs[1]);
  const Tensor of_bias = sum(g, positions, true);
  const Tensor of_weight = sum(g * centred, positions, true) * inverse;

  const auto per_element = [&](const Tensor& by_channel, const Tensor& own) {
    const Tensor total = g.shape(within_group) == 1 ? by_channel : sum(by_channel, within_group, true);
    return (own.defined() ? total + own : total) / (g.size() / inverse.size());
  };
  const Tensor of_mean = per_element(-of_bias * scale, b.grads[1]);
  const Tensor of_variance = per_element(of_weight * scale * inverse / -2, b.grads[2]);
  return {g * scale + (centred * (2 * of_variance) + of_mean), of_weight, of_bias};
}

/// Over each group of channels, in each image or in the whole batch.
Tensor normalize(const Tensor& x, int64_t groups, bool spans_batch, const Norm& norm) {
  if (x.size() == 0) return clone(x);
  // In the order of memory, since the result of an elementwise op is contiguous.
  const vision::Order order = vision::image_order(x);
  const int64_t axis = order[1] == 1 ? 1 : x.ndim() - 1;
  const Tensor stored = permute(x, order);
  const Tensor grouped = unflatten(stored, axis, {groups, -1});
  const auto by_channel = [&](const Tensor& t) {
    Shape shape(grouped.ndim() - axis, 1);
    std::copy_n(grouped.shape().begin() + axis, 2, shape.begin());
    return t.defined() ? reshape(t.to(compute_dtype(x.dtype())), shape) : t;
  };
  const std::vector operands = {grouped, by_channel(norm.weight), by_channel(norm.bias)};

  Shape axes = Axes().resolve(grouped.ndim(), {});
  std::erase_if(axes, [&](int64_t other) { return other == axis || (other == 0 && !spans_batch); });
  Shape positions = axes;
  std::erase(positions, axis + 1);
  const auto forward = [&] {
    const Tensor wide = widened(grouped);
    const Tensor average = mean(wide, axes, true), variance = var(wide, axes, true);
    if (norm.running_mean.defined()) {
      const int64_t count = wide.size() / average.size();
      track(norm.running_mean, average, 1, norm.momentum);
      track(norm.running_var, variance, static_cast<double>(count) / static_cast<double>(count - 1),
            norm.momentum);
    }
    return std::vector{scaled(operands, average, variance, norm.eps), average, variance};
  };
  const auto rule = [positions, axis, eps = norm.eps](const Backward& b) {
    return gradients(b, positions, axis + 1, eps);
  };
  const Tensor result = norm.uses_input ? custom_gradient(operands, forward, rule)[0]
                                        : scaled(operands, by_channel(norm.running_mean),
                                                 by_channel(norm.running_var), norm.eps);
  return vision::unpermute(reshape(result, stored.shape()), order);
}

}  // namespace

Tensor vision::batch_norm(const Tensor& x, const Norm& norm) {
  const Checks checks("batch_norm", x);
  check(checks, x, norm, 2);
  checks.require(!norm.uses_input || x.size() == 0 || x.size() > x.shape(1),
                 "training needs more than one value for each channel");
  return normalize(x, x.shape(1), true, norm);
}

Tensor nn::batch_norm(const Arg& x, const Tensor& running_mean, const Tensor& running_var,
                      const Tensor& weight, const Tensor& bias, const BatchNormOptions& options) {
  return vision::batch_norm(
      x, {running_mean, running_var, weight, bias, options.training, options.momentum, options.eps});
}

Tensor nn::group_norm(const Arg& x, int64_t groups, const Tensor& weight, const Tensor& bias, double eps) {
  const Checks checks("group_norm", x);
  const Norm norm{.weight = weight, .bias = bias, .eps = eps};
  check(checks, x, norm, 2);
  checks.require(groups >= 1 && x.shape(1) % groups == 0, "its channels do not divide into {} groups",
                 groups);
  return normalize(x, groups, false, norm);
}

Tensor nn::instance_norm(const Arg& x, const Tensor& running_mean, const Tensor& running_var,
                         const Tensor& weight, const Tensor& bias, const InstanceNormOptions& options) {
  const Checks checks("instance_norm", x);
  const Norm norm{running_mean,     running_var, weight, bias, options.use_input_stats,
                  options.momentum, options.eps};
  check(checks, x, norm, 3);
  checks.require(!norm.uses_input || element_count({x.shape().begin() + 2, x.shape().end()}) != 1,
                 "its statistics need more than one position");
  return normalize(x, x.shape(1), false, norm);
}

}  // namespace snug
