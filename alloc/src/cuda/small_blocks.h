#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace snug::cuda {

/// Keeps the small blocks that were freed on one stream, for that stream to use again, since the driver's
/// calls to allocate and free take as long as a small op's launch. Thread-safe.
class SmallBlocks {
 public:
  /// `release` gives a block back to the driver.
  explicit SmallBlocks(std::function<void(void*)> release) : release_(std::move(release)) {}

  /// A free block of exactly that size, or null. Asking for a large one releases all that are free.
  void* take(int64_t bytes);
  /// Notes a block that the driver has just given.
  void add(void* block, int64_t bytes);
  /// Keeps a block that is no longer in use, or releases it if it is not a small one from `add`.
  void put(void* block);
  void release_free();
  int64_t free_bytes() const;

 private:
  std::function<void(void*)> release_;
  mutable std::recursive_mutex mutex_;
  /// Of the small blocks, whether in use or free.
  std::unordered_map<void*, int64_t> sizes_;
  std::unordered_map<int64_t, std::vector<void*>> free_;
  int64_t free_bytes_ = 0;
};

}  // namespace snug::cuda
