#pragma once

#include <map>

#include "ir/link_copy.h"
#include "planner/draft.h"

// Offloading works on a step whose loops are joined. A storage that lives in host memory is staged on the
// device for each of its visits: fetched before one, and stored after it if it was written.

namespace snug::detail {

/// Bytes of a storage.
struct ByteRange {
  int64_t first = 0;
  int64_t end = 0;

  static ByteRange of(const Tensor& t);

  int64_t size() const { return end - first; }
  bool overlaps(const ByteRange& other) const { return first < other.end && other.first < end; }
  bool contains(const ByteRange& other) const { return first <= other.first && other.end <= end; }
  /// The least range that has both. Either may be empty.
  ByteRange hull(const ByteRange& other) const;

  friend bool operator==(const ByteRange&, const ByteRange&) = default;
};

/// Uses of a storage, with no other between them, for which one range of it is on the device.
struct Visit {
  /// Positions.
  size_t first = 0;
  size_t last = 0;
  ByteRange range;
  ByteRange written;
  /// What its first node sets whole, without reading it.
  ByteRange overwritten;
  /// Whether a loop touches so little of the range, as a gather does, that it goes to host memory itself.
  bool is_in_place = false;
  double seconds_in_place = 0;

  /// Where the staged bytes start in the storage, so that views keep their alignment.
  int64_t origin() const { return range.first / allocation_alignment * allocation_alignment; }
  int64_t staged_bytes() const {
    return is_in_place ? 0 : round_up(range.end - origin(), allocation_alignment);
  }
};

/// State or a temporary that may live in host memory.
struct Offloadable {
  std::shared_ptr<Storage> storage;
  /// By their first positions.
  std::map<size_t, Visit> visits;
};

/// Whether it is state that may be in either memory.
bool may_offload(const Storage& storage);

/// What the choices need to know of a step.
struct OffloadProblem {
  OffloadProblem(Ir step, const WorkspaceLimits& limits);

  Ir ir;
  /// With a visit for each use.
  std::vector<Offloadable> offloadable;
  /// For each node, the bytes of workspace and of other temporaries.
  std::vector<int64_t> unmoved;
  /// When each node starts if none waits, and when the last ends.
  std::vector<double> starts;
};

/// The memory that a step has on the device, for its arena and for the state that `may_offload`.
struct Room {
  int64_t bytes = 0;
  /// The arena of the pool's other graphs, which this one shares.
  int64_t shared_arena = 0;
};

/// What lives in host memory.
struct Residency {
  std::vector<Offloadable> on_host;
  /// The state that stays on the device.
  int64_t resident = 0;
  /// For each node, the arena's bytes if no copy runs beside it.
  std::vector<int64_t> live;
  /// The least room and host memory that this takes.
  int64_t least_room = 0;
  int64_t least_host = 0;
};

struct ResidencyOptions {
  /// The room that is left free for copies in flight.
  int64_t reserve = 0;
  /// From 0 to 1: how much it counts against a value that it would be held for long, beside its size.
  double weight_of_time = 1;
};

/// Starts with everything in host memory, and keeps on the device what saves the most time for its bytes, as
/// long as there is room. If there is none at all, `least_room` says how much there must be.
Residency choose_residency(const OffloadProblem& problem, const Room& room, const ResidencyOptions& options);

/// The copies of a residency. Each starts as early and is waited for as late as hiding it takes, or as the
/// arena has room for.
class CopySchedule {
 public:
  CopySchedule(const OffloadProblem& problem, const Residency& residency, int64_t arena);

  double expected_seconds() const;
  /// The step with these copies.
  Ir apply(Appearances& appearances) const;

 private:
  /// A slot is the place before the node of that position.
  struct Trip {
    const Offloadable* owner;
    Visit visit;
    bool fetches = false;
    bool stores = false;
    /// Its staging buffer lives from the one slot to the other.
    size_t fetch_slot = 0;
    size_t wait_slot = 0;
    /// The latest earlier trip that stores some of the range, and the slot after the latest write in place.
    std::optional<size_t> follows;
    size_t earliest = 0;
  };
  struct Event {
    size_t trip;
    Direction direction;
    bool is_wait;
  };

  void add_trips(const Offloadable& owner);
  void delay_waits(const std::vector<int64_t>& limits, bool are_fetches_placed);
  void hoist_fetches(int64_t arena);
  /// For each slot, in order.
  std::vector<std::vector<Event>> events() const;

  const OffloadProblem& problem_;
  const Residency& residency_;
  std::vector<int64_t> live_;
  std::vector<Trip> trips_;
  /// Trips, in the order of their copies.
  std::vector<size_t> fetches_;
  std::vector<size_t> stores_;
};

/// The bytes of state and temporaries that a node spans.
struct Spanned {
  int64_t state = 0;
  int64_t all = 0;
};
Spanned spanned_by(const Node& node);

/// Runs the nodes that span more than `most` in parts, so that their operands can be streamed.
Ir with_large_nodes_split(Ir ir, const Spanned& most, Appearances& appearances);

/// Gives each part of a stack that no view leaves a storage of its own, and so a lifetime and a memory.
void separate_slices(Ir& ir, const StorageSet& stacks, Appearances& appearances);

}  // namespace snug::detail
