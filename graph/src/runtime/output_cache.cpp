#include "runtime/output_cache.h"

#include <fmt/format.h>

#include <algorithm>

namespace snug::detail {
namespace {

bool is_free(const OutputCache::BufferPtr& buffer) { return buffer.use_count() == 1; }

/// A small output that the caller keeps must not tie up a huge buffer.
bool serves(int64_t capacity, int64_t size) { return capacity >= size && capacity / 2 <= size + 4_KiB; }

}  // namespace

std::vector<OutputCache::BufferPtr> OutputCache::take(const std::vector<int64_t>& sizes, int64_t limit) {
  std::vector<BufferPtr> taken;
  taken.reserve(sizes.size());
  for (const int64_t size : sizes) taken.push_back(take_one(size, limit));
  // A caller that collects outputs owns the old ones alone.
  while (buffers_.size() > capacity_) {
    const auto held = std::find_if_not(buffers_.begin(), buffers_.end(), is_free);
    buffers_.erase(held != buffers_.end() ? held : buffers_.begin());
  }
  return taken;
}

OutputCache::BufferPtr OutputCache::take_one(int64_t size, int64_t limit) {
  const BufferPtr* best = nullptr;
  for (const BufferPtr& buffer : buffers_) {
    if (is_free(buffer) && serves(buffer->bytes(), size) &&
        (best == nullptr || buffer->bytes() < (*best)->bytes()))
      best = &buffer;
  }
  if (best != nullptr) return *best;

  // The new buffer replaces a smaller one that it can stand in for.
  const auto replaced = std::find_if(buffers_.begin(), buffers_.end(), [&](const BufferPtr& b) {
    return is_free(b) && serves(size, b->bytes());
  });
  if (replaced != buffers_.end()) buffers_.erase(replaced);
  shrink_to(limit - size);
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
  std::erase_if(buffers_, [&](const BufferPtr& buffer) {
    return std::none_of(sizes.begin(), sizes.end(),
                        [&](int64_t size) { return serves(buffer->bytes(), size); });
  });
}

void OutputCache::shrink_to(int64_t limit) {
  for (auto buffer = buffers_.begin(); buffer != buffers_.end() && bytes() > limit;) {
    buffer = is_free(*buffer) ? buffers_.erase(buffer) : buffer + 1;
  }
}

int64_t OutputCache::held_bytes() const {
  int64_t held = bytes();
  for (const BufferPtr& buffer : buffers_) held -= is_free(buffer) ? buffer->bytes() : 0;
  return held;
}

bool OutputCache::owns(const Buffer* buffer) const {
  return std::any_of(buffers_.begin(), buffers_.end(),
                     [&](const BufferPtr& own) { return own.get() == buffer; });
}

}  // namespace snug::detail
