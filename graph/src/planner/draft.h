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

  Spec of(const std::shared_ptr<Storage>& storage) const;

  /// A new temporary that reports show as they show `original`, and as `spec` if that is given.
  std::shared_ptr<Storage> derive(const std::shared_ptr<Storage>& original, int64_t bytes,
                                  const std::optional<Spec>& spec = {},
                                  int64_t alignment = allocation_alignment);

 private:
  struct Appearance {
    Tensor first_view;
    /// If it is not to be read off that view. Most storages are fused away, and are never asked about.
    std::optional<Spec> spec;
  };

  /// Never 0, which is that of state, even if the step has nothing else.
  uint64_t trace_ = 1;
  StorageMap<Appearance> known_;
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
Node fusion_barrier();
Ir without_barriers(Ir ir);

// The ways to make a step need less memory. Each adds what it did to the draft's measures, and says whether
// it did anything. A `target` is the most bytes that the arena should hold at one time.

/// A step of up to this many nodes is quick to plan, so more is tried before it is refused.
inline constexpr size_t small_step = 400;

/// Runs the nodes that free memory as early as the data flow allows, such as the update of a weight. With
/// `takes_others_along`, so do the nodes that they wait for, unless those need more memory than they free.
/// Otherwise only small ones do.
bool reorder(Draft& draft, bool takes_others_along = true);

/// Evicts temporaries that are idle at the peak, and computes them again where they are next read: those that
/// cost the least time for their bytes, and no more than the target needs.
bool recompute(Draft& draft, int64_t target);
/// The same for all that are idle during the node at `position` and have `least_bytes` or more.
bool recompute_across(Draft& draft, size_t position, int64_t least_bytes);
/// Like `recompute`, but only what is alive at the nodes with the op of `marker` counts. It visits each of
/// them.
void recompute_at_markers(Draft& draft, const Node& marker, int64_t target, int64_t least_bytes);

/// Runs the nodes around each peak in tiles, so that the large temporaries among them never exist whole. It
/// spends at most `seconds_per_byte` on the last byte that it saves.
bool tile(Draft& draft, int64_t target, double seconds_per_byte);

struct BandOptions {
  /// The most bytes in a band, or 0.
  int64_t largest_band = 0;
  /// Whether an image that waits for its statistics may be computed again.
  bool recomputes = false;
  /// Whether it may take the place of one that has been read. Its bands can then not be offloaded alone.
  bool interleaves = true;
  /// Whether loops may share a launch, for which they hold their bands at the same time.
  bool packs = false;
};

/// Runs the ops on large images in bands of rows, which are as fine as the target needs.
bool band(Draft& draft, int64_t target, const BandOptions& options = {});

}  // namespace snug::detail
