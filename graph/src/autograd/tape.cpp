#include "autograd/tape.h"

#include <snug/views.h>

#include <algorithm>
#include <utility>

namespace snug::detail {
namespace {

/// Sets a variable until the end of the scope.
template <class T>
class Setting {
 public:
  Setting(T& variable, T value) : variable_(variable), before_(std::exchange(variable, std::move(value))) {}
  ~Setting() { variable_ = std::move(before_); }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;

 private:
  T& variable_;
  T before_;
};

}  // namespace

Tensor Tape::shadow(const Tensor& t) {
  if (!t.defined()) return t;
  Shadow& entry = shadows_[t.storage().get()];
  if (!entry.storage) entry = {t.storage(), Storage::symbolic(t.device(), t.storage()->bytes(), 0)};
  return with_storage(t, entry.storage);
}

std::list<Call> Tape::take_calls() {
  kept_.clear();
  return std::move(calls_);
}

std::shared_ptr<Storage> Tape::allocate(Device device, int64_t bytes) {
  std::shared_ptr<Storage> storage = outer_.allocate(device, bytes);
  if (recipe_) made_in_checkpoint_.insert(storage);
  return storage;
}

void Tape::keep(Tensor& value) {
  if (value.defined() && value.storage()->is_addressed()) kept_.emplace(value.storage().get(), &value);
}

Call& Tape::open_call(const std::vector<Tensor>& inputs) {
  Call& call = calls_.emplace_back(Call{.values = {.inputs = inputs}});
  for (Tensor& input : call.values.inputs) {
    call.views.inputs.push_back(shadow(input));
    keep(input);
  }
  return call;
}

std::vector<Tensor> Tape::call(const std::vector<Tensor>& inputs,
                               const std::function<std::vector<Tensor>()>& forward,
                               const GradientRule& rule) {
  if (is_in_call_) return outer_.call(inputs, forward, rule);
  Call& call = open_call(inputs);
  const Setting inside(is_in_call_, true);
  std::vector<Tensor> outputs = outer_.call(inputs, forward, rule);
  call.rule = rule;
  call.values.outputs = outputs;
  for (Tensor& output : call.values.outputs) {
    call.views.outputs.push_back(shadow(output));
    keep(output);
  }
  return outputs;
}

void Tape::record(Node node) {
  if (!is_in_call_) {
    // It may keep part of its outputs, so they are inputs too.
    Call& call = calls_.emplace_back(Call{.name = node.op->name()});
    for_each_addressed(node, [&](const Tensor& t, bool is_output) {
      call.views.inputs.push_back(shadow(t));
      if (is_output) call.views.outputs.push_back(unbroadcast(shadow(t)));
    });
  }
  if (recipe_) add_to_recipe(node);
  for (const Tensor& output : node.outputs) copy_values_under(output);
  outer_.record(std::move(node));
}

void Tape::copy_values_under(const Tensor& written) {
  std::vector<std::pair<Tensor, Tensor>> copies;
  auto [entry, last] = kept_.equal_range(written.storage().get());
  while (entry != last) {
    Tensor& value = *entry->second;
    if (!may_overlap(value, written)) {
      ++entry;
      continue;
    }
    // Its whole span, so that the strides stay. In a capture, a copy that no gradient reads is dead code.
    const int64_t first = value.layout().lowest();
    const Tensor span = value.with_layout({{value.layout().span()}, {1}, first});
    auto copy = std::find_if(copies.begin(), copies.end(),
                             [&](const auto& made) { return same_view(made.first, span); });
    if (copy == copies.end()) {
      const TracerScope outside(outer_);
      copy = copies.emplace(copies.end(), span, clone(span));
      if (auto* outer_tape = dynamic_cast<Tape*>(&outer_)) outer_tape->note_copy(span, copy->second);
    }
    value = copy->second.with_layout({value.shape(), value.strides(), value.layout().offset - first});
    entry = kept_.erase(entry);
  }
}

/// A gradient of a gradient must pass through an inner tape's copy, even one that is made in the middle of a
/// call.
void Tape::note_copy(const Tensor& from, const Tensor& to) {
  if (!is_in_call_) return;
  calls_.insert(std::prev(calls_.end()), Call{.views = {{shadow(from)}, {shadow(to)}},
                                              .rule = [](const Backward& b) { return b.grads; }});
  if (auto* outer_tape = dynamic_cast<Tape*>(&outer_)) outer_tape->note_copy(from, to);
}

void Tape::add_to_recipe(const Node& node) {
  const auto is_made = [&](const Tensor& t) { return made_in_checkpoint_.contains(t.storage()); };
  // A write to anything else, such as a running mean, must not happen twice.
  if (std::none_of(node.outputs.begin(), node.outputs.end(), is_made)) return;
  if (!std::all_of(node.outputs.begin(), node.outputs.end(), is_made)) {
    throw Error(
        fmt::format("checkpoint: {} at {} cannot be repeated, as it also writes to a tensor from outside",
                    node.op->name(), node.line.str()));
  }
  Node& kept = recipe_->nodes.emplace_back(node);
  for (Tensor& output : kept.outputs) {
    output = shadow(output);
    recipe_->storages[output.storage().get()];
  }
  for (Tensor& input : kept.inputs) {
    if (is_made(input) && recipe_->storages.contains(shadow(input).storage().get())) {
      input = shadow(input);
    } else {
      keep(input);
    }
  }
}

void Tape::forget_made_values(std::list<Call>::iterator first) {
  const auto is_recomputed = [&](const std::shared_ptr<Storage>& storage) {
    const auto found = shadows_.find(storage.get());
    return found != shadows_.end() && recipe_->storages.contains(found->second.storage.get());
  };
  for (auto call = first; call != calls_.end(); ++call) {
    transform_operands(call->values, [&](const Tensor& t) {
      return t.defined() && is_recomputed(t.storage()) ? shadow(t) : t;
    });
    call->recipe = recipe_;
  }
  for (const std::shared_ptr<Storage>& storage : made_in_checkpoint_) {
    if (is_recomputed(storage)) kept_.erase(storage.get());
  }
  made_in_checkpoint_.clear();
}

std::vector<Tensor> Tape::checkpoint(const std::function<std::vector<Tensor>()>& function) {
  if (is_in_call_ || recipe_) return function();
  // A call with no operands marks where the checkpoint's own begin. If `function` throws, it also keeps the
  // recipe alive.
  made_in_checkpoint_.clear();
  const Setting recording(recipe_, std::make_shared<Recipe>());
  const auto first = calls_.insert(calls_.end(), Call{.recipe = recipe_});
  std::vector<Tensor> results = function();
  forget_made_values(first);
  return results;
}

}  // namespace snug::detail
