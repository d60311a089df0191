#include <snug/custom.h>

#include "pointwise/table.h"
#include "pointwise/user_rows.h"

namespace snug {

void PointwiseOp::define(const std::string& expression, HostFunction reference) const {
  pointwise::add_user_row(name_, expression, reference);
}

Tensor PointwiseOp::apply(const std::vector<Tensor>& operands) const {
  if (operands.size() != arity_) {
    throw Error(fmt::format("{} at {}: it takes {} tensor(s), not {}", name_, SourceLine::last_call().str(),
                            arity_, operands.size()));
  }
  const auto forward = [&] {
    return std::vector{pointwise::apply(name_, {operands.begin(), operands.end()})};
  };
  const auto refuse = [name = name_](const Backward&) -> std::vector<Tensor> {
    throw Error(fmt::format(
        "value_and_grad: {} has no gradient; give its PointwiseOp one, or use stop_gradient", name));
  };
  return custom_gradient(operands, forward, gradient_ ? gradient_ : refuse)[0];
}

}  // namespace snug
