#pragma once

#include "planner/bands/sweep.h"
#include "planner/repeater.h"

// Bands run as a wavefront, in rounds, as far through the step as they can before a node needs all of them.
// No row is computed twice: a node runs just ahead of its readers. Away from the edges of the image all
// rounds are alike, and are one loop.

namespace snug::detail {

/// The nodes of a step that run in bands, by position, and the temporaries that exist only as bands.
struct Banding {
  std::map<size_t, Sweep> sweeps;
  StorageMap<int64_t> periods;
  /// For each temporary that is another computed again, and for that other: the latter. A kernel's roundings
  /// may depend on its shape, and a gradient may compare a result with its maximum, so the two get the same
  /// bands.
  StorageMap<const Storage*> originals;
};

struct Pace {
  int64_t rounds = 1;
  /// How far each node gets in a round. If that is not given, it gets its share, in bands of unequal sizes.
  std::map<size_t, int64_t> positions;
  /// The same for each temporary, in bytes of its period.
  StorageMap<int64_t> bytes;

  bool is_even() const { return !positions.empty(); }
};

/// For each group of nodes that banded temporaries connect, the shortest steps that keep each node in step
/// with what it reads. Several odd ratios may allow none.
std::optional<std::vector<Pace>> slowest_paces(const Banding& banding);
/// At most `count` equal rounds, of multiples of those.
Pace even_pace(const Banding& banding, std::vector<Pace> slowest, int64_t count);
/// That many rounds, which make no loop.
Pace uneven_pace(const Banding& banding, int64_t count);

struct Round {
  /// The bytes of a temporary that the round needs, and where its new ones begin.
  struct Stretch {
    ByteRange held;
    int64_t start = 0;
  };

  /// Within its phase. It also stands for the next `repeats - 1`.
  int64_t number = 0;
  int64_t repeats = 1;
  /// For each banded node, its work on views of the whole tensors. One with nothing to do has no op.
  std::vector<Node> bands;
  /// The positions at which those begin and end.
  std::vector<std::pair<int64_t, int64_t>> positions;
  /// If it repeats, how those move.
  std::vector<Shifts> shifts;
  /// For each temporary that the phase writes.
  StorageMap<Stretch> stretches;
};

/// Nodes that run band by band, and the others around them, by position.
struct Phase {
  std::vector<size_t> before;
  std::vector<size_t> banded;
  std::vector<size_t> after;
  std::vector<Round> rounds;
};

/// A node that only keeps the nodes after it out of the phase before it.
Node end_of_phase();

/// Without their rounds. A phase ends where a banded node needs something whole that the phase makes, such as
/// a mean. It drops from `banding` the temporaries whose writers are in different phases.
std::vector<Phase> phases_of(const Ir& ir, Banding& banding);

struct Wavefront {
  Wavefront(const Ir& ir, const Banding& of_step, std::vector<Phase> without_rounds, Pace given);

  /// The bytes of each period of a banded temporary that the node touches.
  ByteRange range_of(const Node& band, const Storage& storage) const;
  /// A round's own share of each period.
  ByteRange share_of_round(const Storage& storage, int64_t number) const;

  const Banding& banding;
  std::vector<Phase> phases;
  Pace pace;
  /// The banded temporaries that a later phase reads. Each round stores its share of them in a slot.
  StorageSet kept;
};

/// Where a kept temporary's slots are.
struct Slots {
  std::shared_ptr<Storage> storage;
  int64_t offset = 0;
  int64_t stride = 0;
  /// Whether a slot is free only at the end of its round.
  bool stores_late = false;
};

/// With `interleaves`, the temporaries' slots for one round lie together, and one is written over another
/// that has been read. So an image is freed as the next is made. Otherwise each has a storage of its own.
StorageMap<Slots> place_slots(const Wavefront& wavefront, bool interleaves, Appearances& appearances);

/// The step's nodes. `optimize` is for the body of each loop.
std::vector<Node> in_bands(const Draft& draft, const Wavefront& wavefront, const StorageMap<Slots>& slots,
                           const std::function<Ir(Ir)>& optimize);

}  // namespace snug::detail
