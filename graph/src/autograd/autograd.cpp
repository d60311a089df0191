// The gradient pass. It walks the tape's calls backwards and has each one's rule emit ordinary ops, so that
// in a capture they join the same IR as the forward ones and go through the same passes.

#include <snug/autograd.h>
#include <snug/create.h>
#include <snug/views.h>

#include <algorithm>

#include "autograd/adjoints.h"
#include "autograd/gradient_sharing.h"
#include "autograd/tape.h"
#include "core/indexed_rule.h"

namespace snug {
namespace detail {
namespace {

/// For each call and each of its inputs, whether that depends on what the gradient is taken with respect to.
std::vector<std::vector<bool>> find_wanted(const std::list<Call>& calls, StorageSet active) {
  std::vector<std::vector<bool>> wanted;
  for (const Call& call : calls) {
    std::vector<bool>& of_inputs = wanted.emplace_back();
    for (const Tensor& t : call.views.inputs)
      of_inputs.push_back(t.defined() && active.contains(t.storage().get()));
    if (std::count(of_inputs.begin(), of_inputs.end(), true) == 0) continue;
    for (const Tensor& t : call.views.outputs) {
      if (t.defined() && is_inexact(t.dtype())) active.insert(t.storage().get());
    }
  }
  return wanted;
}

/// The call's values, after running its checkpoint's ops again if that has not been done.
Operands values_of(const Call& call) {
  Operands values = call.values;
  if (!call.segment) return values;
  Segment& segment = *call.segment;
  const auto real = [&](const Tensor& t) {
    const auto found = t.defined() ? segment.storages.find(t.storage().get()) : segment.storages.end();
    if (found == segment.storages.end()) return t;
    if (!found->second) found->second = Tracer::current().allocate(t.device(), t.storage()->bytes());
    return with_storage(t, found->second);
  };
  for (; !segment.nodes.empty(); segment.nodes.pop_front()) {
    Node& node = segment.nodes.front();
    transform_operands(node, real);
    Tracer::current().record(std::move(node));
  }
  transform_operands(values, real);
  return values;
}

void propagate(const Call& call, std::vector<bool> wanted, Adjoints& adjoints) {
  const nn::Scope as_the_forward_call(call.line);
  std::vector<Tensor> grads;
  for (const Tensor& output : call.views.outputs) {
    const bool updates =
        call.rule.target<IndexedRule>() != nullptr && same_view(output, call.views.inputs[0]);
    grads.push_back(!output.defined() ? Tensor()
                    : updates         ? adjoints.get(output, /*to_write=*/true)
                                      : adjoints.take(output));
  }
  if (std::none_of(grads.begin(), grads.end(), std::mem_fn(&Tensor::defined)) ||
      std::count(wanted.begin(), wanted.end(), true) == 0)
    return;
  if (!call.rule) {
    throw Error(fmt::format(
        "value_and_grad: {} at {} has no gradient; give it one with custom_gradient, or use stop_gradient",
        call.name, call.line.str()));
  }

  Operands values = values_of(call);
  const Backward backward{std::move(values.inputs), std::move(values.outputs), std::move(grads),
                          std::move(wanted)};
  const std::vector<Tensor> results = call.rule(backward);
  if (results.size() > call.views.inputs.size()) {
    throw ShapeError(fmt::format("the gradient rule at {} gave {} gradients for {} inputs", call.line.str(),
                                 results.size(), call.views.inputs.size()));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (backward.wanted[i] && results[i].defined()) adjoints.add(call.views.inputs[i], results[i]);
  }
}

}  // namespace

std::vector<Tensor> checkpoint_list(const std::function<std::vector<Tensor>()>& function) {
  auto* tape = dynamic_cast<Tape*>(&Tracer::current());
  return tape != nullptr ? tape->checkpoint(function) : function();
}

}  // namespace detail

ValueAndGrad value_and_grad(const std::function<Tensor()>& loss, const std::vector<Tensor>& tensors,
                            CallSite /*site*/) {
  const SourceLine line = SourceLine::last_call();
  detail::Tape tape;
  detail::StorageSet sources;
  for (const Tensor& t : tensors) {
    if (!is_inexact(t.dtype()))
      throw TypeError(
          fmt::format("value_and_grad at {}: a tensor of {} has no gradient", line.str(), t.dtype()));
    sources.insert(tape.shadow(t).storage().get());
  }
  ValueAndGrad result;
  {
    const detail::TracerScope scope(tape);
    result.value = loss();
  }
  if (result.value.size() != 1)
    throw ShapeError(
        fmt::format("value_and_grad at {}: the loss is {}, not one number", line.str(), result.value.spec()));
  if (!is_floating(result.value.dtype()))
    throw TypeError(fmt::format("value_and_grad at {}: the loss is {}, not a real number", line.str(),
                                result.value.dtype()));

  std::list<detail::Call> calls = tape.take_calls();
  std::vector<std::vector<bool>> wanted = detail::find_wanted(calls, sources);
  detail::Adjoints adjoints;
  auto* sharing = dynamic_cast<detail::GradientSharing*>(&detail::Tracer::current());
  adjoints.add(tape.shadow(result.value),
               sharing != nullptr ? sharing->begin_backward(result.value) : ones_like(result.value));
  // Dropping each call frees the values that it kept.
  for (; !calls.empty(); calls.pop_back(), wanted.pop_back())
    detail::propagate(calls.back(), std::move(wanted.back()), adjoints);

  const CallSite as_the_caller(line.file, line.line);
  if (sharing != nullptr) sharing->end_backward();
  for (const Tensor& t : tensors) result.grads.push_back(adjoints.get(tape.shadow(t)));
  // The caller may write to a gradient, so each needs storage of its own.
  detail::StorageSet handed_out;
  for (size_t i = 0; i < tensors.size(); ++i) {
    Tensor& grad = result.grads[i];
    if (!grad.defined()) {
      grad = zeros_like(tensors[i]);
    } else if (!grad.layout().is_dense() || !detail::covers_storage(grad) || tape.has_seen(*grad.storage()) ||
               !handed_out.insert(grad.storage().get()).second) {
      grad = clone(grad);
    }
  }
  if (sharing != nullptr) sharing->combine(result, tensors);
  return result;
}

Tensor stop_gradient(const Arg& t) {
  // In a capture the copy is removed again.
  return detail::differentiable(
      {}, [&] { return empty_like(t).assign(t); },
      [](const Backward& /*backward*/) { return std::vector<Tensor>{}; });
}

}  // namespace snug
