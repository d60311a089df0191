// Batch, group and instance norm differ only in the axes of their statistics.

#include "vision/norms.h"

#include <snug/op.h>
#include <snug/pointwise.h>
#include <snug/reduce.h>
#include <snug/views.h>
#include <snug/vision.h>

#include <algorithm>

#include "core/tracer.h"
#include "operand_dtypes.h"
#include "vision/checks.h"
#include "vision/memory_order.h"

namespace snug {
namespace {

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
    checks.require(t.shape() == Shape{x.shape(1)}, "{} {} must have one number for each channel", name,
                   format_shape(t.shape()));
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
  const auto update = [&] {
    const Tensor rows = reshape(statistics, {-1, running.size()});
    const Tensor old = detail::widened(running);
    const Tensor latest = (rows.shape(0) == 1 ? select(rows, 0, 0) : mean(rows, 0)) * factor;
    return running.assign(old + (latest - old) * momentum);
  };
  detail::differentiable({}, update, [](const Backward&) { return std::vector<Tensor>{}; });
}

/// Over each group of channels, in each image or in the whole batch.
Tensor normalize(const Tensor& x, int64_t groups, bool spans_batch, const Norm& norm) {
  if (x.size() == 0) return clone(x);
  // In the order of memory, since the result of an elementwise op is contiguous.
  const vision::Order order = vision::image_order(x);
  const int64_t axis = order[1] == 1 ? 1 : x.ndim() - 1;
  const Tensor stored = permute(x, order);
  const Tensor wide = unflatten(detail::widened(stored), axis, {groups, -1});
  const auto by_channel = [&](const Tensor& t) {
    Shape shape(wide.ndim() - axis, 1);
    std::copy_n(wide.shape().begin() + axis, 2, shape.begin());
    return reshape(t.to(wide.dtype()), shape);
  };

  Tensor average, variance;
  if (norm.uses_input) {
    std::vector<int64_t> axes = Axes().resolve(wide.ndim(), {});
    std::erase_if(axes, [&](int64_t other) { return other == axis || (other == 0 && !spans_batch); });
    average = mean(wide, axes, true);
    variance = var(wide, axes, true);
    if (norm.running_mean.defined()) {
      const int64_t count = wide.size() / average.size();
      track(norm.running_mean, average, 1, norm.momentum);
      track(norm.running_var, variance, static_cast<double>(count) / static_cast<double>(count - 1),
            norm.momentum);
    }
  } else {
    average = by_channel(norm.running_mean);
    variance = by_channel(norm.running_var);
  }
  const Tensor scale = rsqrt(variance + norm.eps);
  const Tensor scaled = (wide - average) * (norm.weight.defined() ? scale * by_channel(norm.weight) : scale);
  const Tensor result = norm.bias.defined() ? scaled + by_channel(norm.bias) : scaled;
  return vision::unpermute(reshape(result.to(x.dtype()), stored.shape()), order);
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
