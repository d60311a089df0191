#include <snug/sharding.h>
#include <snug/views.h>

#include "core/held.h"
#include "distributed/shards.h"

namespace snug {

Sharding::Sharding(World world, ShardingOptions options)
    : options_(std::move(options)), shards_(std::make_shared<detail::Shards>(std::move(world))) {
  if (options_.min_bytes < 0)
    throw Error(fmt::format("ShardingOptions::min_bytes is {}, and cannot be negative", options_.min_bytes));
}

const World& Sharding::world() const { return detail::held(shards_, "Sharding").world(); }

Tensor Sharding::share(const Arg& batch) const {
  const int64_t ranks = world().size();
  if (batch.ndim() == 0 || batch.shape(0) < ranks) {
    throw ShapeError(fmt::format("Sharding::share: a batch of {} has no row for each of {} ranks",
                                 format_shape(batch.shape()), ranks));
  }
  const auto first_row = [&](int64_t rank) {
    return batch.shape(0) / ranks * rank + std::min(rank, batch.shape(0) % ranks);
  };
  return slice(batch, 0, first_row(world().rank()), first_row(world().rank() + 1));
}

Tensor Sharding::gather(const Arg& t) const {
  return wrap([&] { return Tensor(t); })();
}

}  // namespace snug
