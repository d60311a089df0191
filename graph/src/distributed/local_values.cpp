#include "distributed/local_values.h"

#include <algorithm>

#include "comm/collective_op.h"
#include "distributed/shards.h"

namespace snug::detail {

LocalValues::LocalValues(const Listing& listing) : listing_(listing), local_(listing.local) {
  // More than one sweep, as state that is written late in a step is read early in the next.
  for (size_t known = 0; known != local_.size();) {
    known = local_.size();
    for (const Node& node : listing.nodes) {
      if (!gives_local_values(node)) continue;
      for (const Tensor& t : node.outputs) {
        local_.insert(t.storage().get());
        if (!is_sharded(*t.storage())) continue;
        throw Error(
            fmt::format("{} at {} writes values that differ between ranks to the sharded {} made at {}. "
                        "Combine them with all_reduce first, or make that tensor outside Sharding::make",
                        node.op->name(), node.line.str(), t.spec(), t.storage()->line().str()));
      }
    }
  }
}

bool LocalValues::is_summed(const GradientSum& sum) const {
  const Storage& storage = *sum.tensor.storage();
  return !listing_.local.contains(&storage) && !(storage.trace() == listing_.trace && contains(storage));
}

bool LocalValues::gives_local_values(const Node& node) const {
  if (const auto* sum = dynamic_cast<const GradientSum*>(node.op.get())) return !is_summed(*sum);
  if (const auto* op = comm::CollectiveOp::of(node))
    return op->collective().kind == comm::Collective::Kind::reduce_scatter;
  return std::ranges::any_of(node.inputs, [&](const Tensor& t) { return contains(*t.storage()); });
}

}  // namespace snug::detail
