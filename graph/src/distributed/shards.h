#pragma once

#include <snug/world.h>

#include <unordered_map>

#include "core/sharded_trace.h"
#include "core/storage.h"

namespace snug::detail {

/// The elements of a storage that are in one rank's shard. Storages are split flat, so any shape divides.
struct ShardRange {
  /// Of every rank's shard, with its padding.
  int64_t capacity;
  int64_t first;
  /// Less than `capacity`, or even 0, on the last ranks.
  int64_t count;

  static ShardRange of(int64_t elements, int rank, int ranks);
};

inline int64_t elements_in(const Storage& storage, DType dtype) { return storage.bytes() / itemsize(dtype); }
inline bool is_sharded(const Storage& storage) { return storage.trace() == sharded_trace; }

/// The memory behind the sharded tensors of one Sharding.
class Shards {
 public:
  explicit Shards(World world) : world_(std::move(world)) {}

  const World& world() const { return world_; }
  ShardRange range(int64_t elements) const { return ShardRange::of(elements, world_.rank(), world_.size()); }

  /// A sharded storage. Its shard comes with its first use, which tells its dtype.
  std::shared_ptr<Storage> add(int64_t bytes);
  /// This rank's shard of the storage of `t`, flat and with its padding. Throws Error if it is not from
  /// `add`.
  const Tensor& shard_of(const Tensor& t);
  /// Frees the shards of tensors that are gone, unless a graph holds them.
  void forget_dropped();

 private:
  struct Entry {
    /// It also keeps the key's address from being used again.
    std::weak_ptr<Storage> whole;
    Tensor shard;
  };

  World world_;
  std::unordered_map<const Storage*, Entry> entries_;
};

}  // namespace snug::detail
