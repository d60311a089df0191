#pragma once

#include <snug/tensor.h>

#include <functional>
#include <vector>

namespace bench {

using Layer = std::function<snug::Tensor(const snug::Tensor&)>;

/// PyTorch's nn.Sequential.
inline Layer sequence(std::vector<Layer> layers) {
  return [layers = std::move(layers)](snug::Tensor x) {
    for (const Layer& layer : layers) x = layer(x);
    return x;
  };
}

}  // namespace bench
