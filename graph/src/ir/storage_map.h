#pragma once

#include <bit>
#include <deque>
#include <utility>
#include <vector>

#include "core/storage.h"

namespace snug::detail {

/// A hash map from storages to values, which never move. They lie, and are destroyed, in the order in which
/// they were added, and that is about the order in which passes visit them. A std::unordered_map links and
/// frees its nodes at random, so that a large step misses the cache, and leaves the heap in pieces.
template <class T>
class StorageMap {
 public:
  /// Null if there is none.
  T* find(const Storage& storage) { return find_in(*this, storage); }
  const T* find(const Storage& storage) const { return find_in(*this, storage); }

  /// Makes the value from `arguments` if there is none.
  template <class... Arguments>
  T& get_or_add(const Storage& storage, Arguments&&... arguments) {
    if (T* found = find(storage)) return *found;
    if (2 * values_.size() >= slots_.size()) {
      for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (slot.key != nullptr) slots_[place_of(slot.key)] = slot;
      }
    }
    T& value = values_.emplace_back(std::forward<Arguments>(arguments)...);
    slots_[place_of(&storage)] = {&storage, values_.size() - 1};
    return value;
  }
  T& operator[](const Storage& storage) { return get_or_add(storage); }

 private:
  struct Slot {
    const Storage* key = nullptr;
    size_t value = 0;
  };

  /// Fibonacci hashing, with linear probing.
  size_t place_of(const Storage* key) const {
    const uint64_t mask = slots_.size() - 1;
    size_t place = reinterpret_cast<uintptr_t>(key) * 0x9e3779b97f4a7c15 >> std::countl_zero(mask);
    while (slots_[place].key != nullptr && slots_[place].key != key) place = (place + 1) & mask;
    return place;
  }

  template <class Self>
  static auto* find_in(Self& self, const Storage& storage) {
    const Slot& slot = self.slots_[self.place_of(&storage)];
    return slot.key != nullptr ? &self.values_[slot.value] : nullptr;
  }

  /// Their number is a power of two, and at most half are in use.
  std::vector<Slot> slots_ = std::vector<Slot>(16);
  std::deque<T> values_;
};

}  // namespace snug::detail
