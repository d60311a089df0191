#pragma once

#include <span>

#include "ir/ir.h"

namespace snug::detail {

/// An Ir reduced to which nodes touch which storages, both by number. The planner tries its ideas on this.
class Usage {
 public:
  struct Value {
    std::shared_ptr<Storage> storage;
    /// Positions, in order. The writers are among the users.
    std::vector<size_t> users;
    std::vector<size_t> writers;
  };
  struct Step {
    /// Values, each once. One that is both is in both.
    std::vector<size_t> reads;
    std::vector<size_t> writes;
    int64_t workspace = 0;
    bool is_loop = false;
  };

  Usage(const Ir& ir, const WorkspaceLimits& limits);

  const std::vector<Value>& values() const { return values_; }
  const std::vector<Step>& steps() const { return steps_; }
  /// For each value, its bytes in the arena: 0 unless it is a temporary.
  const std::vector<int64_t>& bytes() const { return bytes_; }
  size_t value_of(const Tensor& t) const { return numbers_.at(t.storage().get()); }

  /// For each node, earlier ones that it must follow. With theirs in turn, those are all.
  std::vector<std::vector<size_t>> dependencies() const;

 private:
  std::vector<Value> values_;
  std::vector<Step> steps_;
  std::vector<int64_t> bytes_;
  std::vector<size_t> ordered_;
  std::unordered_map<const Storage*, size_t> numbers_;
};

/// `share` is less than 1.
inline int64_t share_of(int64_t bytes, double share) {
  return static_cast<int64_t>(static_cast<double>(bytes) * share);
}

/// Whether it must run once, whole, and in order with the others of its kind.
inline bool is_ordered(const Node& node) { return node.op->has_side_effects() || node.op->communicates(); }

/// The arena's bytes that are needed during each step, supposing that loops write over inputs that die there.
std::vector<int64_t> live_bytes(std::span<const Usage::Step> steps, const std::vector<int64_t>& bytes);
/// The largest of those, or 0.
int64_t most_live_bytes(std::span<const Usage::Step> steps, const std::vector<int64_t>& bytes);

}  // namespace snug::detail
