// Places the slots of the temporaries that one phase keeps for another. The slots of one round are placed as
// if that were the only round, and every other round gets the same places, one stride further on.

#include <span>

#include "planner/bands/wavefront.h"
#include "planner/placement.h"

namespace snug::detail {
namespace {

struct Kept {
  std::shared_ptr<Storage> storage;
  int64_t slots;
  /// One slot, from its writer to its last reader. Time counts the banded nodes of all phases.
  Block by_node;
  /// The same if each round reads all its slots, at time `2 * phase`, before it stores any.
  Block by_phase;

  int64_t first_phase() const { return by_phase.first / 2; }
  int64_t last_phase() const { return by_phase.last / 2; }
};

/// In the order of their first writers.
std::vector<Kept> list_kept(const Wavefront& wavefront) {
  std::vector<Kept> kept;
  StorageMap<size_t> numbers;
  int64_t time = 0, reading = 0;
  for (const Phase& phase : wavefront.phases) {
    const int64_t last = time + std::ssize(phase.banded) - 1;
    for (size_t member = 0; member < phase.banded.size(); ++member, ++time) {
      const Node& node = wavefront.banding.sweeps.at(phase.banded[member]).node;
      for_each_addressed(node, [&](const Tensor& t, bool /*is_output*/) {
        const Storage& storage = *t.storage();
        if (!wavefront.kept.contains(&storage)) return;
        const int64_t period = wavefront.banding.periods.at(&storage),
                      share = wavefront.pace.bytes.at(&storage);
        const auto [entry, is_new] = numbers.try_emplace(&storage, kept.size());
        if (is_new) {
          const int64_t bytes =
              round_up(storage.bytes() / period * std::min(share, period), allocation_alignment);
          kept.push_back({t.storage(), ceil_div(period, share), {bytes, time}, {bytes, reading + 1}});
        }
        // A slot that a later round reads must outlast the whole of its own.
        const bool looks_back = std::ranges::any_of(phase.rounds, [&](const Round& round) {
          const Node& band = round.bands[member];
          return band.op && wavefront.range_of(band, storage).first < round.number * share;
        });
        Kept& value = kept[entry->second];
        value.by_node.last = std::max(value.by_node.last, looks_back ? last : time);
        value.by_phase.last = std::max(value.by_phase.last, looks_back ? reading + 1 : reading);
      });
    }
    reading += 2;
  }
  return kept;
}

Placement place_by(std::span<const Kept> group, Block Kept::*life) {
  std::vector<Block> blocks;
  for (const Kept& kept : group) blocks.push_back(kept.*life);
  return place(blocks);
}

void place_together(std::span<const Kept> group, Appearances& appearances, StorageMap<Slots>& places) {
  // Storing late takes a copy.
  const Placement direct = place_by(group, &Kept::by_node), late = place_by(group, &Kept::by_phase);
  const Placement& placement = late.size < direct.size ? late : direct;
  const Kept& largest =
      *std::ranges::max_element(group, {}, [](const Kept& kept) { return kept.by_node.bytes; });
  const int64_t rounds = std::ranges::max(group, {}, &Kept::slots).slots;
  const auto storage = appearances.derive(
      largest.storage, checked_mul(rounds, placement.size),
      group.size() > 1 ? Spec{{rounds, placement.size}, u8} : appearances.of(largest.storage));
  if (group.size() > 1) storage->set_name(fmt::format("bands of {} images", group.size()));
  const auto range_of = [&](size_t i) {
    return ByteRange{placement.offsets[i], placement.offsets[i] + group[i].by_node.bytes};
  };
  for (size_t i = 0; i < group.size(); ++i) {
    Slots& slots = places[group[i].storage.get()] = {storage, placement.offsets[i], placement.size};
    for (size_t earlier = 0; earlier < i; ++earlier)
      slots.stores_late |=
          group[earlier].by_node.last >= group[i].by_node.first && range_of(earlier).overlaps(range_of(i));
  }
}

}  // namespace

StorageMap<Slots> place_slots(const Wavefront& wavefront, bool interleaves, Appearances& appearances) {
  const std::vector<Kept> kept = list_kept(wavefront);
  StorageMap<Slots> places;
  for (auto first = kept.begin(), end = first; first != kept.end(); first = end) {
    // A group ends when none of it is alive, so that others can have the memory.
    int64_t last = first->last_phase();
    for (++end; interleaves && end != kept.end() && end->first_phase() <= last; ++end)
      last = std::max(last, end->last_phase());
    place_together({first, end}, appearances, places);
  }
  return places;
}

}  // namespace snug::detail
