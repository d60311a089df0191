#include <snug/create.h>
#include <snug/index.h>
#include <snug/nn.h>
#include <snug/normalize.h>
#include <snug/pointwise.h>
#include <snug/random.h>

#include <algorithm>
#include <cmath>

#include "nn/initial_weights.h"

namespace snug::nn {

Tensor initial_weights(const Shape& shape, int64_t inputs, DType dtype) {
  const double bound = 1 / std::sqrt(std::max<int64_t>(inputs, 1));
  Tensor weights = rand(shape) * 2 - 1;
  weights *= bound;
  if (is_floating(dtype)) {
    // The dtype's last value within the bound, past which a weight must not round.
    const double step = std::ldexp(epsilon(dtype), std::ilogb(bound));
    const double limit = std::floor(bound / step) * step;
    weights = clip(weights, -limit, limit);
  }
  return weights.to(dtype);
}

Linear::Linear(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs,
               const LinearOptions& options)
    : weight(parameters.add(name + ".weight", initial_weights({outputs, inputs}, inputs, options.dtype))),
      scope(name) {
  if (options.bias) bias = parameters.add(name + ".bias", initial_weights({outputs}, inputs, options.dtype));
}

Tensor Linear::operator()(const Arg& x) const {
  const Scope named(scope);
  return linear(x, weight, bias);
}

Embedding::Embedding(Parameters& parameters, const std::string& name, int64_t count, int64_t width,
                     DType dtype)
    : weight(parameters.add(name + ".weight", randn({count, width}, dtype))), scope(name) {}

Tensor Embedding::operator()(const Arg& ids) const {
  const Scope named(scope);
  return take(weight, ids);
}

LayerNorm::LayerNorm(Parameters& parameters, const std::string& name, int64_t width,
                     const NormOptions& options)
    : weight(parameters.add(name + ".weight", ones({width}, options.dtype))),
      bias(parameters.add(name + ".bias", zeros({width}, options.dtype))),
      eps(options.eps),
      scope(name) {}

Tensor LayerNorm::operator()(const Arg& x) const {
  const Scope named(scope);
  return layer_norm(x, weight, bias, eps);
}

RMSNorm::RMSNorm(Parameters& parameters, const std::string& name, int64_t width, const NormOptions& options)
    : weight(parameters.add(name + ".weight", ones({width}, options.dtype))), eps(options.eps), scope(name) {}

Tensor RMSNorm::operator()(const Arg& x) const {
  const Scope named(scope);
  return rms_norm(x, weight, eps);
}

}  // namespace snug::nn
