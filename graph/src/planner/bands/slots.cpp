// Places the slots of the temporaries that one phase keeps for another. The slots of one round are placed as
// if that were the only round, and every other round gets the same places, one stride further on.

#include <span>

#include "planner/bands/wavefront.h"
#include "planner/placement.h"

namespace snug::detail {
namespace {

struct Kept {
  std::shared_ptr<Storage> storage;
  /// One slot. Its life counts the banded nodes of all phases.
  Block block;
  int64_t slots;
  /// The end of the last phase that reads it.
  int64_t needed_until = 0;
};

/// In the order of their first writers.
std::vector<Kept> list_kept(const Wavefront& wavefront) {
  std::vector<Kept> kept;
  StorageMap<size_t> numbers;
  int64_t time = 0;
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
          const int64_t bytes = checked_mul(storage.bytes() / period, std::min(share, period));
          kept.push_back(
              {t.storage(), {round_up(bytes, allocation_alignment), time}, ceil_div(period, share)});
        }
        // A slot that a later round reads must outlast the whole of its own.
        const bool looks_back = std::ranges::any_of(phase.rounds, [&](const Round& round) {
          const Node& band = round.bands[member];
          return band.op && wavefront.range_of(band, storage).first < round.number * share;
        });
        Kept& value = kept[entry->second];
        value.block.last = std::max(value.block.last, looks_back ? last : time);
        value.needed_until = last;
      });
    }
  }
  return kept;
}

void place_together(std::span<const Kept> group, Appearances& appearances, StorageMap<Slots>& places) {
  std::vector<Block> blocks;
  for (const Kept& kept : group) blocks.push_back(kept.block);
  const Placement placement = place(blocks);
  const Kept& largest =
      *std::ranges::max_element(group, {}, [](const Kept& kept) { return kept.block.bytes; });
  const int64_t rounds = std::ranges::max(group, {}, &Kept::slots).slots;
  const auto storage = appearances.derive(
      largest.storage, checked_mul(rounds, placement.size),
      group.size() > 1 ? Spec{{rounds, placement.size}, u8} : appearances.of(largest.storage));
  if (group.size() > 1) storage->set_name(fmt::format("bands of {} images", group.size()));
  for (size_t i = 0; i < group.size(); ++i)
    places[group[i].storage.get()] = {storage, placement.offsets[i], placement.size};
}

}  // namespace

StorageMap<Slots> place_slots(const Wavefront& wavefront, bool interleaves, Appearances& appearances) {
  const std::vector<Kept> kept = list_kept(wavefront);
  StorageMap<Slots> places;
  for (auto first = kept.begin(), end = first; first != kept.end(); first = end) {
    // A group ends when none of it is alive, so that others can have the memory.
    int64_t until = end++->needed_until;
    for (; interleaves && end != kept.end() && end->block.first <= until; ++end)
      until = std::max(until, end->needed_until);
    place_together({first, end}, appearances, places);
  }
  return places;
}

}  // namespace snug::detail
