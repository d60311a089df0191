#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "ir/ir.h"

namespace snug::detail {

/// Runs nodes on the reference, with storage of its own on the CPU.
class ReferenceRun {
 public:
  /// With a `nudge`, each op sees its float inputs moved by one rounding, in directions that the nudge picks.
  /// How far that moves a result shows how much rounding alone can. 16-bit values given to `set` are exact,
  /// and stay so except in an op that itself rounds to 16 bits on the way, as attention does.
  explicit ReferenceRun(std::optional<uint64_t> nudge = {}) : nudge_(nudge) {}

  /// Gives `storage` a copy of the bytes of `values`.
  void set(const Storage& storage, const Tensor& values);
  /// Leaves out debug prints. It frees a storage after its last use, unless that is among `results`.
  void run(const std::vector<Node>& nodes, const std::vector<Tensor>& results);
  /// The same view of this run's storage.
  Tensor get(const Tensor& t);

 private:
  std::optional<uint64_t> nudge_;
  std::unordered_map<const Storage*, std::shared_ptr<Storage>> storages_;
  std::unordered_set<const Storage*> computed_;
};

}  // namespace snug::detail
