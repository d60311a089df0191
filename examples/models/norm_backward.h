#pragma once

#include <snug/snug.h>

#include <tuple>

namespace example {

/// A stretch of a Llama backward pass, as a compiler sees it: the gradient of an RMSNorm whose input and
/// upstream gradient are each a sum of two, and two weight gradients that are averaged over 8 ranks.
struct NormBackward {
  snug::Tensor skip, g1, g2, x1, x2, inv_rms, weight, w1, w2;

  static NormBackward random(int64_t tokens, int64_t width, int64_t hidden) {
    using namespace snug;
    const auto activation = [&] { return randn({1, tokens, width}, bf16); };
    return {activation(),
            activation(),
            activation(),
            activation(),
            activation(),
            rand({1, tokens, 1}),
            randn({width}, bf16),
            randn({hidden, width}, bf16),
            randn({hidden, width}, bf16)};
  }

  auto operator()() const {
    using namespace snug;
    const Tensor x = x1.to(f32) + x2.to(f32);
    const Tensor g = g1.to(f32) + g2.to(f32);
    const Tensor scaled = weight.to(f32) * g;
    const Tensor through_rms = sum(x * scaled, -1, true) * pow(inv_rms, 3) / x.shape(-1);
    const Tensor dx = skip.to(f32) + inv_rms * scaled - x * through_rms;
    const Tensor dweight = sum(x * inv_rms * g, {0, 1}) / 8;
    return std::tuple(dx.to(bf16), dweight.to(bf16), (w1.to(f32) / 8).to(bf16), (w2.to(f32) / 8).to(bf16));
  }
};

}  // namespace example
