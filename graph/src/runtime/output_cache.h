#pragma once

#include <list>
#include <map>
#include <memory>
#include <unordered_set>
#include <vector>

#include "memory/buffer.h"

namespace snug::detail {

/// The memory of a pool's outputs. A buffer is free again when the caller has dropped every tensor in it, so
/// a loop of replays settles on one or two sets of buffers and then allocates nothing. Not thread-safe.
class OutputCache {
 public:
  using BufferPtr = std::shared_ptr<Buffer>;

  explicit OutputCache(Device device) : device_(device) {}

  /// A distinct buffer for each size. Throws OutOfMemory if all outputs together would pass `limit` bytes.
  std::vector<BufferPtr> take(const std::vector<int64_t>& sizes, int64_t limit);

  /// Forgets what none of `sizes` could use, and will track at most two buffers for each of them.
  void keep_for(const std::vector<int64_t>& sizes);
  /// Frees buffers until `bytes()` is within `limit`, or none is free.
  void shrink_to(int64_t limit);

  /// All buffers, and those that the caller holds.
  int64_t bytes() const { return ledger_->stats().live; }
  int64_t held_bytes() const;
  std::unordered_set<const Buffer*> owned() const;

 private:
  /// By size, and the oldest first among equals.
  using FreeList = std::multimap<int64_t, std::list<BufferPtr>::iterator>;

  BufferPtr take_one(int64_t size, int64_t limit, FreeList& free);

  Device device_;
  std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>("outputs");
  /// Oldest first.
  std::list<BufferPtr> buffers_;
  size_t capacity_ = 0;
};

}  // namespace snug::detail
