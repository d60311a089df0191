#pragma once

#include <vector>

#include "ir/ir.h"

// A step's state by address, since from_pointer can give the same memory a second storage.

namespace snug::detail {

/// The views of its state that a step reads and writes.
class StateMap {
 public:
  explicit StateMap(const Ir& ir);

  enum class Use : uint8_t { none, read, written };
  /// The most that the step does to the bytes of `t` through its state.
  Use use_of(const Tensor& t) const;

 private:
  struct Entry {
    Tensor view;
    bool is_written;
    uintptr_t start;
    /// The furthest end of this view and of those before it.
    uintptr_t reach;
  };

  /// By their starts.
  std::vector<Entry> entries_;
};

/// Gives state that the step writes one storage wherever it has several, as the passes tell memory apart by
/// storage. Returns those that are no longer in `ir`. Throws CaptureError if none of them holds the others.
std::vector<std::shared_ptr<Storage>> merge_aliased_state(Ir& ir);

}  // namespace snug::detail
