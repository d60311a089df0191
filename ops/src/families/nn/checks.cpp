#include "nn/checks.h"

#include <snug/op.h>

#include <array>

namespace snug::nn {

void require_setting(bool holds, std::string_view setting, double value, std::string_view range) {
  if (!holds) throw Error(fmt::format("{} is {}, and must be {}", setting, value, range));
}

void require_gradients_of(const Parameters& parameters, const std::vector<Tensor>& grads,
                          std::string_view op) {
  if (grads.size() != parameters.named().size()) {
    throw ShapeError(fmt::format("{}: there are {} gradients for {} parameters", op, grads.size(),
                                 parameters.named().size()));
  }
  auto grad = grads.begin();
  for (const auto& [name, parameter] : parameters.named()) {
    common_device(std::array{parameter, *grad}, op);
    if (!is_floating(grad->dtype()))
      throw TypeError(fmt::format("{}: the gradient of '{}' is {}", op, name, grad->dtype()));
    if (grad->shape() != parameter.shape()) {
      throw ShapeError(
          fmt::format("{}: '{}' is {}, and its gradient {}", op, name, parameter.spec(), grad->spec()));
    }
    ++grad;
  }
}

}  // namespace snug::nn
