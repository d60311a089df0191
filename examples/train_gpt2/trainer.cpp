#include "train_gpt2/trainer.h"

#include <snug/snug.h>

#include <charconv>

namespace example {

using namespace snug;

namespace {

bool is_matrix(const std::string& /*name*/, const Tensor& parameter) { return parameter.ndim() == 2; }

}  // namespace

Trainer::Trainer(Gpt2 model, const Recipe& recipe, const Spec& batch, int64_t budget)
    : model_(std::move(model)),
      recipe_(recipe),
      optimizer_(nn::Parameters(model_.weights),
                 {.beta2 = 0.95, .weight_decay = recipe.weight_decay, .decays = is_matrix}) {
  if (model_.product_dtype == f16) scaler_.emplace();
  std::optional<optim::GradientAccumulator> accumulator;
  if (recipe.accumulate > 1) accumulator.emplace(optimizer_.parameters());

  const auto learn = [&](const Tensor& tokens) {
    const auto [loss, grads] = differentiate(tokens);
    if (accumulator) {
      accumulator->add(grads);
    } else {
      update(grads);
    }
    return loss;
  };
  Pool pool(default_device(), {.budget = budget});
  learn_ = pool.capture(learn, batch);
  if (accumulator) update_ = pool.capture([&] { update(accumulator->take_mean()); });
  evaluate_ = pool.capture([&](const Tensor& tokens) { return loss_of(tokens); }, batch);
}

Tensor Trainer::loss_of(const Tensor& batch) const {
  return model_.loss(slice(batch, 1, 0, -1), slice(batch, 1, 1, {}));
}

std::pair<Tensor, std::vector<Tensor>> Trainer::differentiate(const Tensor& batch) const {
  const auto scaled_loss = [&] { return scaler_ ? loss_of(batch) * scaler_->scale() : loss_of(batch); };
  const auto [loss, grads] = value_and_grad(scaled_loss, optimizer_.parameters().tensors());
  return {scaler_ ? loss / scaler_->scale() : loss, grads};
}

void Trainer::update(std::vector<Tensor> grads) const {
  Tensor finite;
  if (scaler_) {
    const auto unscaled = scaler_->unscale(grads);
    grads = unscaled.grads;
    finite = unscaled.finite;
  }
  if (recipe_.max_norm != 0) grads = optim::clip_grad_norm(grads, recipe_.max_norm).grads;
  optimizer_.rate().assign(optim::cosine_decay(optimizer_.steps(), recipe_.schedule));
  optimizer_.step(grads, finite);
}

Tensor Trainer::step(Batches& batches, int64_t number) const {
  const int64_t first = checked_mul(number, recipe_.accumulate);
  Tensor loss = learn_(batches.upload(first));
  if (!update_) return loss;
  for (int64_t i = 1; i < recipe_.accumulate; ++i) loss = loss + learn_(batches.upload(first + i));
  (*update_)();
  return loss / recipe_.accumulate;
}

double Trainer::validate(Batches& batches, int64_t count) const {
  const Tensor total = zeros({});
  for (int64_t i = 0; i < count; ++i) total += evaluate_(batches.upload(i));
  return total.item<double>() / static_cast<double>(count);
}

// The optimiser's own count leaves out the steps that overflowed, which used up their batches all the same.
void Trainer::save(const std::string& path, int64_t steps_done) const {
  optim::save_checkpoint(path, optimizer_, extra_state(), {{"steps_done", std::to_string(steps_done)}});
}

int64_t Trainer::resume(const std::string& path) const {
  const std::string text = optim::load_checkpoint(path, optimizer_, extra_state())["steps_done"];
  int64_t steps_done = -1;
  std::from_chars(text.data(), text.data() + text.size(), steps_done);
  if (steps_done < 0) throw FormatError(path + ": it does not say how many steps were done");
  return steps_done;
}

}  // namespace example
