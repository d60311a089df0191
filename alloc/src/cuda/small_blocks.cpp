#include "cuda/small_blocks.h"

#include <snug/bytes.h>

#include "backend/under_sanitizer.h"

namespace snug::cuda {
namespace {

// An op on a larger block takes the GPU about as long as the driver's calls take the host.
constexpr int64_t largest_block = 2_MiB;
constexpr int64_t most_free_bytes = 16_MiB;

}  // namespace

void* SmallBlocks::take(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  // Left where they are, they would split the driver's chunks, and keep them from being released.
  if (bytes > largest_block) release_free();
  const auto found = free_.find(bytes);
  if (found == free_.end() || found->second.empty()) return nullptr;
  void* const block = found->second.back();
  found->second.pop_back();
  free_bytes_ -= bytes;
  return block;
}

void SmallBlocks::add(void* block, int64_t bytes) {
  // compute-sanitizer has to see each free, to find a use after it.
  static const bool keeps_any = !detail::is_under_sanitizer();
  if (!keeps_any || bytes > largest_block) return;
  const std::lock_guard lock(mutex_);
  sizes_[block] = bytes;
}

void SmallBlocks::put(void* block) {
  const std::lock_guard lock(mutex_);
  const auto found = sizes_.find(block);
  if (found == sizes_.end()) return release_(block);
  const int64_t bytes = found->second;
  // Starting afresh drops the sizes that the program has stopped using.
  if (free_bytes_ + bytes > most_free_bytes) release_free();
  free_[bytes].push_back(block);
  free_bytes_ += bytes;
}

void SmallBlocks::release_free() {
  const std::lock_guard lock(mutex_);
  for (const auto& [bytes, blocks] : free_) {
    for (void* block : blocks) {
      sizes_.erase(block);
      release_(block);
    }
  }
  free_.clear();
  free_bytes_ = 0;
}

int64_t SmallBlocks::free_bytes() const {
  const std::lock_guard lock(mutex_);
  return free_bytes_;
}

}  // namespace snug::cuda
