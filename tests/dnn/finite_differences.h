#pragma once

#include <snug/snug.h>

#include "support/fixtures.h"

namespace snug::test {

class GradientTest : public ModeTest {
 protected:
  using Function = std::function<Tensor(const std::vector<Tensor>&)>;

  /// Whether this mode's gradients of a random weighting of the result, for each f64 input, agree with
  /// central differences on the CPU. The inputs must be contiguous.
  static testing::AssertionResult gradients_match(const Function& function,
                                                  const std::vector<Tensor>& inputs) {
    std::vector<Tensor> host = mirror(inputs, Device::cpu());
    host.push_back(sample(function(host).shape(), f64));
    const auto loss = [&](const std::vector<Tensor>& in) { return sum(function(in) * in.back()); };

    for (size_t i = 0; i < inputs.size(); ++i) {
      if (host[i].dtype() != f64) continue;
      constexpr double step = 1e-5;
      std::vector<double> slopes;
      for (double& value : std::span(static_cast<double*>(host[i].data()), host[i].size())) {
        const double centre = std::exchange(value, value + step);
        const auto above = loss(host).item<double>();
        value = centre - step;
        slopes.push_back((above - loss(host).item<double>()) / (2 * step));
        value = centre;
      }
      const auto gradient = [&](const std::vector<Tensor>& in) {
        return value_and_grad([&] { return loss(in); }, {in[i]}).grads;
      };
      // A difference is off by about step^2 through curvature, and by epsilon / step through rounding.
      const Tolerance tolerance{.roundings = 16 * (step * step / epsilon(f64) + 1 / step), .scale = 1};
      testing::AssertionResult result =
          has_values(call_list(gradient, mirror(host, device()))[0], slopes, tolerance);
      if (!result) return result << " in the gradient of input " << i;
    }
    return testing::AssertionSuccess();
  }
};

}  // namespace snug::test
