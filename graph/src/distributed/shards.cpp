#include "distributed/shards.h"

#include <snug/create.h>

#include <algorithm>

#include "core/tracer.h"

namespace snug::detail {

ShardRange ShardRange::of(int64_t elements, int rank, int ranks) {
  // Shards of 16-bit numbers then start on 16 bytes, which NCCL and our kernels move fastest. It is the same
  // for every dtype, so that a weight and its wider moments are split alike.
  constexpr int64_t granule = 8;
  const int64_t capacity = round_up(ceil_div(elements, ranks), granule);
  const int64_t first = std::min(checked_mul(capacity, rank), elements);
  return {capacity, first, std::min(capacity, elements - first)};
}

std::shared_ptr<Storage> Shards::add(int64_t bytes) {
  std::shared_ptr<Storage> whole = Storage::symbolic(world_.device(), bytes, sharded_trace);
  entries_[whole.get()] = {whole};
  return whole;
}

const Tensor& Shards::shard_of(const Tensor& t) {
  const Storage& whole = *t.storage();
  const auto found = entries_.find(&whole);
  if (found == entries_.end())
    throw Error(fmt::format("the {} made at {} belongs to another Sharding", t.spec(), whole.line().str()));
  Tensor& shard = found->second.shard;
  if (!shard.defined()) {
    const TracerScope outside_any_step(Tracer::eager());
    shard = zeros({range(elements_in(whole, t.dtype())).capacity}, t.dtype(), world_.device(),
                  {whole.line().file, whole.line().line});
    if (!whole.name().empty()) shard.set_name("shard of " + whole.name());
  }
  return shard;
}

void Shards::forget_dropped() {
  std::erase_if(entries_, [](const auto& entry) { return entry.second.whole.expired(); });
}

}  // namespace snug::detail
