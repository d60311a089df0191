// Keeps the tensors that are being made within a pool's two budgets.

#include <snug/offload.h>

#include "ir/live_bytes.h"
#include "planner/offload.h"
#include "runtime/unclaimed.h"

namespace snug::detail {
namespace {

// This part of the budget is for temporaries, and afterwards for inputs and caches.
constexpr int64_t spare_divisor = 4;

struct Made {
  std::weak_ptr<Storage> storage;
  std::pair<int64_t, int64_t> budgets;
};
/// By this thread's calls of `with_offloading`, the oldest first.
thread_local std::vector<Made> all_made;

class Spiller final : public Placer {
 public:
  Spiller(const PoolOptions& options, Device device) : options_(options), device_(device) {
    // So that a model and then its optimiser keep to the budgets together. What a graph has is its pool's.
    std::erase_if(all_made, [](const Made& made) {
      const std::shared_ptr<Storage> storage = made.storage.lock();
      return !storage || !storage->is_movable();
    });
    make_room(0);
  }

  std::shared_ptr<Storage> allocate(Device device, int64_t bytes) override {
    if (device != device_) return Storage::allocate(device, bytes, /*offloaded=*/false);
    const int64_t size = round_up(bytes, allocation_alignment);
    // The total still has the tensors that were dropped, so it is only an upper bound.
    const bool has_room = size <= options_.budget - on_device_ || make_room(size);
    if (!has_room) require_host_room(size);
    std::shared_ptr<Storage> storage = Storage::allocate(device, bytes, !has_room);
    (has_room ? on_device_ : on_host_) += size;
    all_made.push_back({storage, {options_.budget, options_.host_budget}});
    return storage;
  }

  /// As far as the host budget goes. Returns whether there is room then.
  bool make_room(int64_t size) {
    std::erase_if(all_made, [](const Made& made) { return made.storage.expired(); });
    on_device_ = on_host_ = 0;
    // Weights come first and are used most, so what was made after them moves first.
    const int64_t for_the_first = options_.budget - options_.budget / spare_divisor;
    std::vector<std::shared_ptr<Storage>> first, later;
    for (const Made& made : all_made) {
      const std::shared_ptr<Storage> storage = made.storage.lock();
      if (!storage || storage->device() != device_) continue;
      (storage->is_offloaded() ? on_host_ : on_device_) += arena_bytes(*storage);
      if (!storage->is_offloaded() && may_offload(*storage))
        (on_device_ <= for_the_first ? first : later).push_back(storage);
    }
    if (size > options_.budget) return false;
    later.insert(later.end(), first.rbegin(), first.rend());
    for (const std::shared_ptr<Storage>& storage : later) {
      if (size <= options_.budget - on_device_) break;
      if (arena_bytes(*storage) > options_.host_budget - on_host_) continue;
      storage->set_offloaded(true);
      on_device_ -= arena_bytes(*storage);
      on_host_ += arena_bytes(*storage);
    }
    return size <= options_.budget - on_device_;
  }

 private:
  void require_host_room(int64_t size) const {
    if (size <= options_.host_budget - on_host_) return;
    throw OutOfMemory(
        fmt::format(
            "{}: {} for a tensor (at {}) fits neither memory: {} of the budget of {} is in use, and {} "
            "of the host budget of {}",
            device_, format_bytes(size), SourceLine::last_call().str(), format_bytes(on_device_),
            format_bytes(options_.budget), format_bytes(on_host_), format_bytes(options_.host_budget)),
        checked_add(on_host_, size), options_.host_budget);
  }

  PoolOptions options_;
  Device device_;
  int64_t on_device_ = 0;
  int64_t on_host_ = 0;
};

}  // namespace

int64_t spill_unclaimed(const PoolOptions& options, const StorageSet& used, Device device, int64_t room,
                        int64_t host_room) {
  std::vector<std::shared_ptr<Storage>> on_device;
  int64_t bytes = 0;
  for (const Made& made : all_made) {
    const std::shared_ptr<Storage> storage = made.storage.lock();
    if (!storage || storage->device() != device || !storage->is_movable() ||
        made.budgets != std::pair(options.budget, options.host_budget) || used.contains(storage.get()))
      continue;
    if (storage->is_offloaded()) {
      host_room -= arena_bytes(*storage);
    } else {
      bytes += arena_bytes(*storage);
      if (may_offload(*storage)) on_device.push_back(storage);
    }
  }
  const int64_t before = bytes;
  for (auto storage = on_device.rbegin(); storage != on_device.rend() && bytes > room; ++storage) {
    if (before - bytes + arena_bytes(**storage) > host_room) continue;
    (*storage)->set_offloaded(true);
    bytes -= arena_bytes(**storage);
  }
  if (bytes < before) release_cached_memory(device);
  return bytes;
}

void run_offloading(const PoolOptions& options, const std::function<void()>& create, Device device) {
  check_options(options);
  if (options.host_budget == 0) return create();
  Spiller spiller(options, device);
  create();
  spiller.make_room(options.budget / spare_divisor);
}

}  // namespace snug::detail
