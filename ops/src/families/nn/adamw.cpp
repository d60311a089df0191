#include <snug/optim.h>

#include <cmath>

#include "nn/checks.h"
#include "nn/update_loop.h"

namespace snug::optim {
namespace {

using loop::Value;

/// What is the same for every element of every parameter in one step.
struct StepFactors {
  /// The rate over the first moment's bias correction.
  Tensor step_size;
  /// One over the root of the second moment's.
  Tensor spread;
  /// What weight decay multiplies by.
  Tensor shrink;
};

StepFactors step_factors(const Tensor& rate, const Tensor& steps, const AdamWOptions& options) {
  StepFactors factors;
  for (Tensor* t : {&factors.step_size, &factors.spread, &factors.shrink})
    *t = empty({}, rate.dtype(), rate.device());

  loop::Builder loop("adamw_factors", {}, rate.device());
  const Value step = (loop.load(steps) + 1).to(rate.dtype());
  // 1 - beta^step, in a form that keeps its digits when beta is near 1.
  const auto correction = [&](double beta) { return loop::apply("expm1", {step * std::log(beta)}) * -1; };
  loop.store(factors.step_size, loop.load(rate) / correction(options.beta1));
  loop.store(factors.spread, loop::apply("rsqrt", {correction(options.beta2)}));
  loop.store(factors.shrink, loop.load(rate) * -options.weight_decay + 1);
  loop.run();
  return factors;
}

}  // namespace

AdamW::AdamW(nn::Parameters parameters, AdamWOptions options)
    : Optimizer(std::move(parameters), options.rate, {"exp_avg", "exp_avg_sq"}),
      options_(std::move(options)) {
  for (const double beta : {options_.beta1, options_.beta2}) {
    nn::require_setting(beta >= 0 && beta < 1, "a beta of AdamW", beta, "at least 0 and less than 1");
  }
  nn::require_setting(options_.eps >= 0, "AdamW's eps", options_.eps, "0 or more");
  nn::require_setting(options_.weight_decay >= 0, "AdamW's weight_decay", options_.weight_decay, "0 or more");
}

void AdamW::apply(const std::vector<Update>& updates, const Tensor& enabled) const {
  const StepFactors factors = step_factors(rate(), steps(), options_);
  for (const Update& update : updates) {
    UpdateLoop loop("adamw", update.name, update.parameter, steps(), enabled);
    const Value grad = loop.load(update.grad);
    const Value mean = loop.load(update.state[0]) * options_.beta1 + grad * (1 - options_.beta1);
    const Value square = loop.load(update.state[1]) * options_.beta2 + grad * grad * (1 - options_.beta2);
    const Value deviation = loop::apply("sqrt", {square}) * loop.load(factors.spread) + options_.eps;

    Value weight = loop.load(update.parameter);
    if (!options_.decays || options_.decays(update.name, update.parameter))
      weight = weight * loop.load(factors.shrink);
    loop.store(update.state[0], mean);
    loop.store(update.state[1], square);
    loop.store(update.parameter, weight - loop.load(factors.step_size) * (mean / deviation));
    loop.run();
  }
}

}  // namespace snug::optim
