#pragma once

#include <memory>
#include <unordered_set>
#include <vector>

#include "ir/ir.h"

// A traced tensor escapes if the program still has a handle to it when its step has returned.

namespace snug::detail {

using StorageSet = std::unordered_set<const Storage*>;

/// Keeps count of the traced storages that this thread makes until the end of its scope.
class EscapeWatch {
 public:
  EscapeWatch();
  ~EscapeWatch();
  EscapeWatch(const EscapeWatch&) = delete;
  EscapeWatch& operator=(const EscapeWatch&) = delete;

  /// For tracers, which pass each new storage through it.
  static std::shared_ptr<Storage> note(std::shared_ptr<Storage> storage);

  /// Whether something other than `ir` holds one of them. It leaves `ir` with handles of its own.
  bool finds_escape(Ir& ir) const;

 private:
  std::vector<std::weak_ptr<Storage>> made_;
  EscapeWatch* outer_;
};

/// The temporaries and outputs whose values come from no input, and from no state that could ever change.
/// `ir` has been through `finds_escape`.
StorageSet constants_of(const Ir& ir);

}  // namespace snug::detail
