#pragma once

#include <optional>
#include <random>
#include <unordered_map>

#include "ir/ir.h"

namespace snug::detail {

/// A way to move the float inputs of each op, to see how far that moves a result.
struct Nudge {
  /// It picks each value's direction. The nudges of one kind are numbered from 0.
  uint64_t number = 0;
  double roundings = 1;
  /// If set, each element moves by its own share, of up to `scatter_share`, and not by roundings. That shows
  /// how large the terms are that make up each element of a result.
  bool scatters = false;
  /// If set, a step's or a kernel's 16-bit inputs stay as they are. Being exact, they cannot bias a result.
  bool spares_exact_inputs = false;
};

/// Enough to survive a rounding to bf16.
inline constexpr double scatter_share = 0x1p-5;

/// Runs nodes on the reference, with storage of its own on the CPU. What is in real memory starts as a copy.
class ReferenceRun {
 public:
  /// 16-bit values that it starts with are exact, and a `nudge` leaves them so, except in an op that itself
  /// rounds to 16 bits on the way, as attention does.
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
  StorageSet computed_;
  StorageSet carried_;
  std::mt19937_64 random_;
};

}  // namespace snug::detail
