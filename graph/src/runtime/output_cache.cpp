#include "runtime/output_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace snug::detail {
namespace {

bool is_free(const OutputCache::BufferPtr& buffer) { return buffer.use_count() == 1; }

/// A small output that the caller keeps must not tie up a huge buffer.
bool serves(int64_t capacity, int64_t size) { return capacity >= size && capacity / 2 <= size + 4_KiB; }

}  // namespace

std::vector<OutputCache::BufferPtr> OutputCache::take(const std::vector<int64_t>& sizes, int64_t limit) {
  FreeList free;
  for (auto buffer = buffers_.begin(); buffer != buffers_.end(); ++buffer) {
    if (is_free(*buffer)) free.emplace((*buffer)->bytes(), buffer);
  }
  std::vector<BufferPtr> taken;
  taken.reserve(sizes.size());
  for (const int64_t size : sizes) taken.push_back(take_one(size, limit, free));
  // A caller that collects outputs owns the old ones alone.
  for (auto buffer = buffers_.begin(); buffer != buffers_.end() && buffers_.size() > capacity_;)
    buffer = is_free(*buffer) ? std::next(buffer) : buffers_.erase(buffer);
  while (buffers_.size() > capacity_) buffers_.pop_front();
  return taken;
}

OutputCache::BufferPtr OutputCache::take_one(int64_t size, int64_t limit, FreeList& free) {
  const auto best = free.lower_bound(size);
  if (best != free.end() && serves(best->first, size)) return *free.extract(best).mapped();

  // The new buffer replaces a smaller one that it can stand in for, and any others that are in its way.
  if (best != free.begin() && serves(size, std::prev(best)->first))
    buffers_.erase(free.extract(std::prev(best)).mapped());
  while (!free.empty() && bytes() > limit - size)
    buffers_.erase(free.extract(std::prev(free.end())).mapped());
  if (bytes() > limit - size) {
    throw OutOfMemory(
        fmt::format(
            "an output of {} does not fit: the pool's budget leaves {} for outputs, and {} of them are "
            "still held; drop earlier outputs before the next replay",
            format_bytes(size), format_bytes(std::max<int64_t>(limit, 0)), format_bytes(bytes())),
        bytes() + size, limit);
  }
  auto buffer = std::make_shared<Buffer>(device_, size, "a graph's output");
  buffer->hold(Charge(ledger_, size, "a graph's output"));
  return buffers_.emplace_back(std::move(buffer));
}

void OutputCache::keep_for(const std::vector<int64_t>& sizes) {
  capacity_ = 2 * sizes.size();
  const std::set<int64_t, std::greater<>> falling(sizes.begin(), sizes.end());
  std::erase_if(buffers_, [&](const BufferPtr& buffer) {
    const auto largest = falling.lower_bound(buffer->bytes());
    return largest == falling.end() || !serves(buffer->bytes(), *largest);
  });
}

void OutputCache::shrink_to(int64_t limit) {
  for (auto buffer = buffers_.begin(); buffer != buffers_.end() && bytes() > limit;) {
    buffer = is_free(*buffer) ? buffers_.erase(buffer) : std::next(buffer);
  }
}

int64_t OutputCache::held_bytes() const {
  int64_t held = bytes();
  for (const BufferPtr& buffer : buffers_) held -= is_free(buffer) ? buffer->bytes() : 0;
  return held;
}

std::unordered_set<const Buffer*> OutputCache::owned() const {
  std::unordered_set<const Buffer*> all;
  for (const BufferPtr& buffer : buffers_) all.insert(buffer.get());
  return all;
}

}  // namespace snug::detail
