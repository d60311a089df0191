#pragma once

#include <cstddef>
#include <vector>

#include "memory/ledger.h"
#include "memory/stream_use.h"

namespace snug::detail {

/// A reserved address range that grows and shrinks at its end. It never moves, so graphs that hold its
/// addresses stay valid. The ledger counts the bytes that were asked for as live, and the rest of the last
/// page as reserved. Not thread-safe.
class Arena {
 public:
  explicit Arena(Device device);
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  std::byte* base() const { return base_; }
  /// The bytes with memory behind them.
  int64_t size() const { return size_; }
  /// What size() is after growing to `bytes`.
  int64_t size_for(int64_t bytes) const;
  Hazards& hazards() { return hazards_; }

  /// Keeps the contents. Throws OutOfMemory and stays as it was if there is no room.
  void grow(int64_t bytes);
  /// Undoes the growth steps whose pages lie wholly past `bytes`; `grow(bytes)` then counts the rest. It
  /// waits for the device if there are any.
  void shrink(int64_t bytes) noexcept;

 private:
  struct Step {
    Charge charge;
    int64_t mapped;
  };

  Device device_;
  int64_t capacity_;
  std::byte* base_;
  int64_t size_ = 0;
  int64_t charged_ = 0;
  std::vector<Step> steps_;
  Hazards hazards_;
};

}  // namespace snug::detail
