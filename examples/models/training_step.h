#pragma once

#include <snug/autograd.h>
#include <snug/optim.h>

namespace example {

/// One step of training a language model such as Llama or Gpt2, to capture or to plan: the loss, its
/// gradients and an AdamW update. Gradients and moments have the dtype of the weights.
template <class Model>
struct TrainingStep {
  Model model;
  snug::optim::AdamW optimizer;

  /// The model's weights are trained in place.
  explicit TrainingStep(Model trained, const snug::optim::AdamWOptions& options = {.rate = 1e-5})
      : model(std::move(trained)), optimizer(snug::nn::Parameters(model.weights), options) {}

  /// Both are (batch, tokens). Returns the loss before the update.
  snug::Tensor operator()(const snug::Tensor& ids, const snug::Tensor& targets) const {
    const auto [loss, grads] =
        snug::value_and_grad([&] { return model.loss(ids, targets); }, optimizer.parameters().tensors());
    optimizer.step(grads);
    return loss;
  }
};

}  // namespace example
