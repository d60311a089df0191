#include "verify/reference_run.h"

#include <snug/create.h>
#include <snug/views.h>

#include <algorithm>
#include <cmath>

#include "core/transfer.h"
#include "loop/loop.h"

namespace snug::detail {
namespace {

/// Each element times 1 plus `share(its magnitude)`.
template <class Share>
Tensor moved(const Tensor& t, Share share) {
  const Tensor distinct = unbroadcast(t);
  const auto move = [&](auto values) {
    for (auto& value : values) value *= static_cast<decltype(std::abs(value))>(1 + share(std::abs(value)));
    return from_vector(values, distinct.shape(), Device::cpu());
  };
  const Tensor values =
      t.dtype() == c64 ? move(distinct.to_vector<std::complex<float>>()) : move(distinct.to_vector<double>());
  return broadcast_to(empty_like(distinct).assign(values), t.shape());
}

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
    Operands host = node;
    transform_operands(host, [&](const Tensor& t) { return get(t); });
    const bool scatters = nudge_ && nudge_->scatters;
    if (scatters) {
      scatter_inputs(node, host);
    } else {
      nudge_inputs(node, host);
    }
    try {
      node.op->reference(host);
    } catch (const IndexError&) {
      if (!scatters) throw;
      return false;
    }

    for_each_addressed(node, [&](const Tensor& t, bool is_output) {
      if (is_output) computed_.insert(t.storage().get());
      if (lifetime.at(t.storage().get()).last == position) storages_.erase(t.storage().get());
    });
  }
  return true;
}

void ReferenceRun::nudge_inputs(const Node& node, Operands& host) const {
  for (size_t i = 0; nudge_ && i < node.inputs.size(); ++i) {
    const Tensor& t = node.inputs[i];
    const bool may_round = t.dtype() == compute_dtype(t.dtype()) || computed_.contains(t.storage().get()) ||
                           node.op->relative_error(node) >= 2 * epsilon(t.dtype());
    if (!holds_floats(t) || !may_round) continue;
    // Equal values move the same way, so that ops which compare them still find them equal.
    const double share = nudge_->roundings * epsilon(t.dtype());
    host.inputs[i] = moved(host.inputs[i], [&, bit = nudge_->number](double size) {
      return (std::hash<double>{}(size) >> bit & 1) != 0 ? share : -share;
    });
  }
}

void ReferenceRun::scatter_inputs(const Node& node, Operands& host) {
  const auto is_carried = [&](const Tensor& t) { return carried_.contains(t.storage().get()); };
  const std::optional<loop::Loop> loop = loop::Loop::of(node);
  const bool carries = loop && !loop->reduces() && std::ranges::any_of(node.inputs, is_carried);
  std::uniform_real_distribution<double> share(-scatter_share, scatter_share);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Tensor& t = node.inputs[i];
    // A factor on the old value, such as its decay, would move it too.
    if (!holds_floats(t) || (carries && (is_carried(t) || unbroadcast(t).size() == 1))) continue;
    host.inputs[i] = moved(host.inputs[i], [&](double /*size*/) { return share(shares_); });
  }
  for (const Tensor& t : node.outputs) {
    if (carries) carried_.insert(t.storage().get());
  }
}

}  // namespace snug::detail
