#include "verify/reference_run.h"

#include <snug/views.h>

#include <algorithm>

#include "core/transfer.h"
#include "loop/loop.h"

namespace snug::detail {
namespace {

bool holds_floats(const Tensor& t) { return t.storage()->is_addressed() && is_inexact(t.dtype()); }

}  // namespace

void ReferenceRun::set(const Storage& storage, const Tensor& values) {
  const std::shared_ptr<Storage> copy = Storage::allocate(Device::cpu(), storage.bytes());
  transfer(bytes_of(copy), values);
  storages_[&storage] = copy;
}

Tensor ReferenceRun::get(const Tensor& t) {
  if (!t.storage()->is_addressed()) return t;
  std::shared_ptr<Storage>& storage = storages_[t.storage().get()];
  if (!storage) storage = Storage::allocate(Device::cpu(), t.storage()->bytes());
  return with_storage(t, storage);
}

bool ReferenceRun::run(const std::vector<Node>& nodes, const std::vector<Tensor>& results) {
  std::unordered_map<const Storage*, Lifetime> lifetime = lifetimes(nodes);
  for (const Tensor& t : results) lifetime[t.storage().get()].last = nodes.size();

  for (size_t position = 0; position < nodes.size(); ++position) {
    const Node& node = nodes[position];
    if (node.outputs.empty()) continue;
    Node host = node;
    transform_operands(host, [&](const Tensor& t) { return get(t); });
    if (!nudge_) {
      host.op->reference(host);
    } else if (!nudge_->scatters) {
      run_nudged(node, std::move(host), *nudge_);
    } else if (!run_scattered(node, std::move(host))) {
      return false;
    }

    for_each_addressed(node, [&](const Tensor& t, bool is_output) {
      if (is_output) computed_.insert(t.storage().get());
      if (lifetime.at(t.storage().get()).last == position) storages_.erase(t.storage().get());
    });
  }
  return true;
}

void ReferenceRun::run_nudged(const Node& node, Node host, const Nudge& nudge) const {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Tensor& t = node.inputs[i];
    const bool may_round =
        t.dtype() == compute_dtype(t.dtype()) || computed_.contains(t.storage().get()) ||
        (!nudge.spares_exact_inputs && node.op->relative_error(node) >= 2 * epsilon(t.dtype()));
    if (holds_floats(t) && may_round) host.inputs[i] = nudged(host.inputs[i], nudge);
  }
  host = with_nudged_arithmetic(host, nudge);
  host.op->reference(host);
}

bool ReferenceRun::run_scattered(const Node& node, Node host) {
  const auto is_carried = [&](const Tensor& t) { return carried_.contains(t.storage().get()); };
  const std::optional<loop::Loop> loop = loop::Loop::of(node);
  const bool carries = loop && !loop->reduces() && std::ranges::any_of(node.inputs, is_carried);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Tensor& t = node.inputs[i];
    // A factor on the old value, such as its decay, would move it too.
    if (holds_floats(t) && !(carries && (is_carried(t) || unbroadcast(t).size() == 1)))
      host.inputs[i] = scattered(host.inputs[i], random_);
  }
  try {
    host.op->reference(host);
  } catch (const IndexError&) {
    return false;
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (carries) carried_.insert(node.outputs[i].storage().get());
    // Only a loop is known to compute an element from that element's terms alone.
    if (const Tensor t = unbroadcast(host.outputs[i]); !loop && holds_floats(t))
      t.assign(with_noise(t, random_));
  }
  return true;
}

}  // namespace snug::detail
