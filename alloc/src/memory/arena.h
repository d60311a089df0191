#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "memory/buffer.h"

namespace snug::detail {

/// Reserves `bytes` of a device's addresses, a multiple of its page, until the result is dropped. Null if the
/// device cannot map memory, or if the process would have too few addresses left for everything else.
std::shared_ptr<std::byte> reserve_addresses(Device device, int64_t bytes);

/// A reserved address range that grows and shrinks at its end. It does not move, so graphs that hold its
/// addresses stay valid. The ledger counts the bytes that were asked for as live, and the rest of the last
/// page as reserved. Where no range can be reserved it is one ordinary allocation, which moves and loses its
/// contents when its size changes. Not thread-safe.
class Arena {
 public:
  /// It will not be grown past `most_bytes`.
  explicit Arena(Device device, int64_t most_bytes = unlimited);
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  std::byte* base() const { return block_ ? block_->data() : range_.get(); }
  bool moves_to_grow(int64_t bytes) const { return !range_ && size_ > 0 && bytes > size_; }
  /// The bytes with memory behind them.
  int64_t size() const { return size_; }
  Hazards& hazards() { return hazards_; }

  /// Throws OutOfMemory if there is no room. A range then stays as it was, and an allocation is gone.
  void grow(int64_t bytes);
  /// Undoes the growth steps whose pages lie wholly past `bytes`; `grow(bytes)` then counts the rest. It
  /// waits for the device if there are any. The work of other streams must be done.
  void shrink(int64_t bytes) noexcept;

 private:
  struct Step {
    Charge charge;
    int64_t mapped;
  };

  void replace_block(int64_t bytes);

  Device device_;
  int64_t capacity_;
  std::shared_ptr<std::byte> range_;
  std::optional<Buffer> block_;
  int64_t size_ = 0;
  int64_t charged_ = 0;
  std::vector<Step> steps_;
  Hazards hazards_;
};

}  // namespace snug::detail
