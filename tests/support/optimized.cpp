#include "support/optimized.h"

#include <snug/create.h>

#include <map>

#include "ir/trace.h"
#include "passes/passes.h"

namespace snug::test {

detail::Ir optimized(const detail::FlatStep& step, const std::vector<Tensor>& inputs) {
  return detail::optimize(detail::trace(step, {inputs.begin(), inputs.end()}, {}));
}

std::vector<std::string> kernels_of(const detail::FlatStep& step, const std::vector<Tensor>& inputs) {
  std::vector<std::string> names;
  for (const Node& node : optimized(step, inputs).nodes) names.push_back(node.op->name());
  return names;
}

detail::FlatStep fused(const detail::FlatStep& step, const std::vector<Tensor>& examples) {
  return [ir = optimized(step, examples)](std::vector<Tensor>& inputs) {
    std::map<const Storage*, std::shared_ptr<Storage>> real;
    for (size_t i = 0; i < inputs.size(); ++i) real[ir.inputs[i].storage().get()] = inputs[i].storage();
    const auto bound = [&](const Tensor& t) {
      if (!t.storage()->is_addressed()) return t;
      std::shared_ptr<Storage>& storage = real[t.storage().get()];
      if (!storage) storage = empty({t.storage()->bytes()}, u8).storage();
      return detail::with_storage(t, storage);
    };
    for (Node node : ir.nodes) {
      detail::transform_operands(node, bound);
      run(node.op, node.inputs, node.outputs);
    }
    std::vector<Tensor> outputs;
    for (const Tensor& t : ir.outputs) outputs.push_back(bound(t));
    return outputs;
  };
}

}  // namespace snug::test
