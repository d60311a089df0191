#pragma once

#include <map>

#include "planner/draft.h"

namespace snug::detail {

/// For each operand of a node, the inputs first: the bytes by which its view moves.
using Shifts = std::vector<int64_t>;

/// Empty unless the nodes do the same work on views of the same storages, and a Repeater can move those. If
/// they `may_drift`, the coordinates of an index map may differ where its positions do not.
std::optional<Shifts> shifts_between(const Node& from, const Node& to, bool may_drift);

/// Makes one node of work that is done `count` times, on views that move by the same bytes each time. It is
/// recorded unrolled, so it needs no conditional node and copies no slices.
class Repeater {
 public:
  Repeater(int64_t count, Appearances& appearances) : count_(count), appearances_(appearances) {}

  /// What stands in the body for a view from outside, as it is in the first iteration. Any other storage in
  /// the body is a temporary of one iteration.
  Tensor operator()(const Tensor& t, int64_t shift);
  /// Moves the node's iota operands. It may append a node that has to run before the loop.
  Node with_moving_iotas(const Node& node, const Shifts& shifts, std::vector<Node>& before);

  Node finish(std::string name, std::vector<Node> body, const std::function<Ir(Ir)>& optimize) &&;

 private:
  /// The views of a storage that move together, which may overlap.
  struct Window {
    std::shared_ptr<Storage> outside;
    int64_t shift;
    /// It has the alignment that all iterations share.
    std::shared_ptr<Storage> inside;
  };

  int64_t count_;
  Appearances& appearances_;
  std::vector<Window> windows_;
  std::map<std::pair<const Storage*, int64_t>, size_t> numbers_;
  /// The number of each iteration.
  Tensor counter_;
};

}  // namespace snug::detail
