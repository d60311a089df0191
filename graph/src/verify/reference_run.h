#pragma once

#include <optional>
#include <random>
#include <unordered_map>
#include <unordered_set>

#include "ir/ir.h"
#include "verify/nudge.h"

namespace snug::detail {

/// Runs nodes on the reference, with storage of its own on the CPU.
class ReferenceRun {
 public:
  /// 16-bit values given to `set` are exact, and a `nudge` leaves them so, except in an op that itself rounds
  /// to 16 bits on the way, as attention does.
  explicit ReferenceRun(std::optional<Nudge> nudge = {})
      : nudge_(nudge), random_(nudge ? nudge->number : 0) {}

  /// Gives `storage` a copy of the bytes of `values`.
  void set(const Storage& storage, const Tensor& values);
  /// Marks state that is judged by its change. A scattering nudge leaves it alone on its way through
  /// elementwise ops, or else each element would seem to have a term as large as its old value.
  void carry(const Storage& storage) { carried_.insert(&storage); }
  /// Leaves out debug prints. It frees a storage after its last use, unless that is among `results`. Returns
  /// false if a scattering nudge has put an index out of range.
  bool run(const std::vector<Node>& nodes, const std::vector<Tensor>& results);
  /// The same view of this run's storage.
  Tensor get(const Tensor& t);

 private:
  /// `host` is `node` on this run's storage.
  void run_nudged(const Node& node, Node host, const Nudge& nudge) const;
  bool run_scattered(const Node& node, Node host);

  std::optional<Nudge> nudge_;
  std::unordered_map<const Storage*, std::shared_ptr<Storage>> storages_;
  std::unordered_set<const Storage*> computed_;
  std::unordered_set<const Storage*> carried_;
  std::mt19937_64 random_;
};

}  // namespace snug::detail
