#pragma once

#include <mutex>
#include <utility>

namespace snug::detail {

/// A variable that threads share. It is made on first use and never destroyed, so that static objects, such
/// as tensors, may use it at any time.
template <class T>
class Global {
 public:
  /// The value, which is the caller's alone while it keeps the lock.
  std::pair<std::unique_lock<std::mutex>, T&> lock() {
    std::unique_lock held(mutex_);
    if (value_ == nullptr) value_ = new T;
    return {std::move(held), *value_};
  }

 private:
  std::mutex mutex_;
  T* value_ = nullptr;
};

}  // namespace snug::detail
