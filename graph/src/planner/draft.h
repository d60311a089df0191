#pragma once

#include <snug/plan.h>

#include "planner/usage.h"

namespace snug::detail {

/// Each storage as the step first saw it. The passes merge and reorder axes, which would make it hard to
/// recognise.
class Appearances {
 public:
  explicit Appearances(const Ir& traced) { add(traced); }
  /// Notes the storages that are new, such as those that a pass has made.
  void add(const Ir& traced);

  const Spec& of(const std::shared_ptr<Storage>& storage) const { return known_.at(storage); }

  /// A new temporary that reports show as they show `original`, and as `spec` if that is given.
  std::shared_ptr<Storage> derive(const std::shared_ptr<Storage>& original, int64_t bytes,
                                  const std::optional<Spec>& spec = {});

 private:
  uint64_t trace_ = 0;
  std::unordered_map<std::shared_ptr<Storage>, Spec> known_;
};

/// A step on its way to fitting, before its loops are joined.
struct Draft {
  Ir ir;
  WorkspaceLimits limits;
  /// The bytes outside the arena.
  int64_t fixed = 0;
  std::vector<Measure> measures;
  /// Shared by all the drafts of one step.
  Appearances* appearances = nullptr;
};

/// A temporary as the user knows it, such as "the bf16 (8, 64) of matmul (model.cpp:12)".
std::string describe(const Draft& draft, const Usage& usage, size_t value);

/// A node that does nothing. The passes that join loops take it for heavy work, so they do not undo what the
/// planner has set apart.
Node fence();
Ir without_fences(Ir ir);

}  // namespace snug::detail
