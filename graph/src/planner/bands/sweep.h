#pragma once

#include "planner/offload.h"

// A storage that is cut into bands is a number of equal periods, such as the planes of a channels-first
// image. A band is the same bytes of each period.

namespace snug::detail {

/// One way to run a node with one output in bands.
struct Sweep {
  /// The node, perhaps with an axis split.
  Node node;
  int64_t size = 0;
  /// That of the output along which the bands lie. None if they add up.
  std::optional<int64_t> output_axis;
  /// For a loop that must be taken apart first, with `in_passes`: the reduced axis that the bands cut.
  std::optional<int64_t> needs_passes;
  /// The work for the positions from `first` up to `end`, on views of the same storages. Those of inputs
  /// include their halos.
  std::function<Node(int64_t first, int64_t end)> band;
};

/// Whether neighbouring positions of its work share inputs: a convolution, a stencil or a resampling.
bool has_halos(const Node& node);

/// Whether it is a loop that neither reduces nor has halos.
bool is_pointwise(const Node& node);

/// The ways to run the node in bands. A loop's axis that runs through several periods of `storage` is split.
std::vector<Sweep> sweeps_of(const Node& node, const Storage* storage = nullptr, int64_t period = 0);

/// The bytes of a period that the operands on `storage` touch, unless one runs from a period into the next.
std::optional<ByteRange> range_in_period(const Operands& operands, const Storage& storage, int64_t period);

/// A loop as one for each of its reductions, which are then plain sums or extremes, and one for the rest.
std::vector<Node> in_passes(const Node& node, int64_t axis, Appearances& appearances);

}  // namespace snug::detail
