#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

namespace snug::detail {

/// Keeps the values that were used last, up to a number. Thread-safe.
template <class Value>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  /// The value for `key`, from `make()` if it is missing. Others wait for the same key, but not for other
  /// keys.
  template <class Make>
  std::shared_ptr<Value> get(const std::string& key, Make make) {
    const std::shared_ptr<Slot> slot = slot_for(key);
    const std::lock_guard lock(slot->mutex);
    if (!slot->value) slot->value = make();
    return slot->value;
  }

 private:
  struct Slot {
    std::string key;
    std::mutex mutex;
    std::shared_ptr<Value> value;
  };
  using Slots = std::list<std::shared_ptr<Slot>>;

  std::shared_ptr<Slot> slot_for(const std::string& key) {
    std::shared_ptr<Slot> evicted;  // Destroyed after the lock is released, as that may take a while.
    const std::lock_guard lock(mutex_);
    if (const auto found = by_key_.find(key); found != by_key_.end()) {
      newest_first_.splice(newest_first_.begin(), newest_first_, found->second);
      return newest_first_.front();
    }
    if (newest_first_.size() == capacity_) {
      evicted = std::move(newest_first_.back());
      by_key_.erase(evicted->key);
      newest_first_.pop_back();
    }
    newest_first_.push_front(std::make_shared<Slot>());
    newest_first_.front()->key = key;
    by_key_.emplace(newest_first_.front()->key, newest_first_.begin());
    return newest_first_.front();
  }

  size_t capacity_;
  std::mutex mutex_;
  Slots newest_first_;
  std::unordered_map<std::string_view, typename Slots::iterator> by_key_;
};

}  // namespace snug::detail
