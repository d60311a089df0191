#include <snug/optim.h>

#include "nn/checks.h"
#include "nn/update_loop.h"

namespace snug::optim {

using loop::Value;

SGD::SGD(nn::Parameters parameters, SGDOptions options)
    : Optimizer(
          std::move(parameters), options.rate,
          options.momentum == 0 ? std::vector<std::string>{} : std::vector<std::string>{"momentum_buffer"}),
      options_(std::move(options)) {
  nn::require_setting(options_.momentum >= 0, "SGD's momentum", options_.momentum, "0 or more");
  nn::require_setting(options_.weight_decay >= 0, "SGD's weight_decay", options_.weight_decay, "0 or more");
}

void SGD::apply(const std::vector<Update>& updates, const Tensor& enabled) const {
  for (const Update& update : updates) {
    UpdateLoop loop("sgd", update.name, update.parameter, steps(), enabled);
    const Value weight = loop.load(update.parameter);
    Value direction = loop.load(update.grad);
    if (options_.weight_decay != 0 && (!options_.decays || options_.decays(update.name, update.parameter))) {
      direction = direction + weight * options_.weight_decay;
    }
    if (options_.momentum != 0) {
      const Value velocity = loop.load(update.state[0]) * options_.momentum + direction;
      loop.store(update.state[0], velocity);
      direction = options_.nesterov ? direction + velocity * options_.momentum : velocity;
    }
    loop.store(update.parameter, weight - loop.load(rate()) * direction);
    loop.run();
  }
}

}  // namespace snug::optim
