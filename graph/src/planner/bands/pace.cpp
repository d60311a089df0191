// Chooses how far each node gets in a round. If every reader moves through a temporary as fast as its writer,
// one round is like the next, whatever the sizes, strides and scale factors.

#include <cmath>
#include <numeric>
#include <tuple>

#include "ir/trace.h"
#include "planner/bands/wavefront.h"

namespace snug::detail {
namespace {

// The largest factor of an upsampling, or stride of a transposed convolution, that is looked for.
constexpr int64_t longest_cycle = 32;
// As a share of the image, which is about one of the finest bands, or in positions, where that is more.
constexpr double tolerated_drift = 1.0 / 128, tolerated_positions = 4;
// A long axis is cut at multiples of this, which keeps loops in whole vectors, if a band has this many of
// them.
constexpr int64_t granule = 128, fewest_granules = 8;

/// The fewest positions after which a node's work repeats, and how far that takes it in each banded operand.
struct Cycle {
  int64_t positions = 1;
  std::vector<std::pair<const Storage*, int64_t>> bytes;
};

std::optional<Cycle> exact_cycle(const Sweep& sweep, const Banding& banding) {
  const int64_t middle = sweep.size / 2;
  for (int64_t length = 1; length <= std::min(longest_cycle, middle); ++length) {
    const Node band = sweep.band(middle - length, middle);
    const std::optional<Shifts> shifts =
        shifts_between(band, sweep.band(middle, middle + length), /*may_drift=*/false);
    Cycle cycle{length};
    for (size_t i = 0; shifts && i < band.inputs.size(); ++i) {
      const Storage* const storage = band.inputs[i].storage().get();
      if (banding.periods.contains(storage)) cycle.bytes.emplace_back(storage, (*shifts)[i]);
    }
    if (shifts && std::ranges::all_of(cycle.bytes, [](const auto& move) { return move.second > 0; }))
      return cycle;
  }
  return {};
}

/// For a resampling by an odd ratio, whose rounds are alike only until its drift adds up to a row.
Cycle nearest_cycle(const Sweep& sweep, const Banding& banding) {
  const auto starts_at = [&](int64_t position) {
    StorageMap<int64_t> starts;
    for_each_addressed({sweep.band(position, position + 1).inputs}, [&](const Tensor& t, bool /*is_output*/) {
      starts.try_emplace(t.storage().get(), first_byte(t));
    });
    return starts;
  };
  const int64_t middle = sweep.size / 2, margin = sweep.size / 16, across = sweep.size - 1 - 2 * margin;
  StorageMap<int64_t> early = starts_at(margin), late = starts_at(margin + across), from = starts_at(middle);
  Cycle best;
  const double enough = std::max(tolerated_drift, tolerated_positions / static_cast<double>(sweep.size));
  double least_drift = HUGE_VAL;
  for (int64_t length = 1; length <= std::min(longest_cycle, middle - 1) && least_drift > enough; ++length) {
    StorageMap<int64_t> to = starts_at(middle + length);
    Cycle cycle{length};
    double drift = 0;
    for (const Tensor& t : sweep.node.inputs) {
      const Storage* const storage = t.storage().get();
      const int64_t bytes = to[storage] - from[storage], in_all = late[storage] - early[storage];
      if (in_all == 0) continue;
      const double share = static_cast<double>(bytes) / static_cast<double>(in_all);
      drift =
          std::max(drift, std::abs(share * static_cast<double>(across) / static_cast<double>(length) - 1));
      if (banding.periods.contains(storage) && bytes > 0) cycle.bytes.emplace_back(storage, bytes);
    }
    if (drift < least_drift) std::tie(best, least_drift) = std::pair(std::move(cycle), drift);
  }
  return best;
}

Cycle cycle_of(const Sweep& sweep, const Banding& banding) {
  std::optional<Cycle> exact = exact_cycle(sweep, banding);
  Cycle cycle = exact ? std::move(*exact) : nearest_cycle(sweep, banding);
  // A node that reads a few rows may go from period to period instead, and sets no pace.
  std::erase_if(cycle.bytes, [&](const auto& move) { return move.second >= banding.periods.at(move.first); });
  const auto period = banding.periods.find(sweep.node.outputs[0].storage().get());
  if (period == banding.periods.end()) return cycle;
  const int64_t bytes = period->second / sweep.size * cycle.positions;
  cycle.bytes.emplace_back(period->first, bytes);
  if (const auto original = banding.originals.find(period->first); original != banding.originals.end())
    cycle.bytes.emplace_back(original->second, bytes);
  return cycle;
}

void scale(Pace& pace, int64_t factor) {
  for (auto& [position, step] : pace.positions) step = checked_mul(step, factor);
  for (auto& [storage, bytes] : pace.bytes) bytes = checked_mul(bytes, factor);
}

class Pacer {
 public:
  explicit Pacer(const Banding& banding) : banding_(banding) {
    for (const auto& [position, sweep] : banding.sweeps) {
      for (const auto& [storage, bytes] : (cycles_[position] = cycle_of(sweep, banding)).bytes)
        users_[storage].emplace_back(position, bytes);
    }
  }

  std::optional<std::vector<Pace>> run() const {
    std::vector<Pace> groups;
    for (const auto& entry : banding_.sweeps) {
      if (std::ranges::any_of(groups,
                              [&](const Pace& group) { return group.positions.contains(entry.first); }))
        continue;
      std::optional<Pace> group = slowest_around(entry.first);
      if (!group) return {};
      groups.push_back(std::move(*group));
    }
    return groups;
  }

 private:
  /// For the nodes that banded temporaries connect to the seed. Where two paths disagree the first counts,
  /// and the rounds will differ. Empty if their cycles do not meet within the image.
  std::optional<Pace> slowest_around(size_t seed) const {
    Pace pace{.positions = {{seed, cycles_.at(seed).positions}}};
    for (std::vector<size_t> open = {seed}; !open.empty();) {
      const size_t position = open.back();
      open.pop_back();
      const Cycle& cycle = cycles_.at(position);
      for (const auto& [storage, bytes] : cycle.bytes) {
        const int64_t cycles = pace.positions.at(position) / cycle.positions;
        const auto [entry, is_new] = pace.bytes.try_emplace(storage, checked_mul(cycles, bytes));
        if (!is_new) continue;
        for (const auto& [user, in_its_cycle] : users_.at(storage)) {
          if (pace.positions.contains(user)) continue;
          if (entry->second % in_its_cycle != 0)
            scale(pace, in_its_cycle / std::gcd(entry->second, in_its_cycle));
          if (entry->second > banding_.periods.at(storage)) return {};
          pace.positions[user] = entry->second / in_its_cycle * cycles_.at(user).positions;
          open.push_back(user);
        }
      }
    }
    return pace;
  }

  const Banding& banding_;
  std::map<size_t, Cycle> cycles_;
  /// For each temporary, its nodes and the bytes of their cycles.
  StorageMap<std::vector<std::pair<size_t, int64_t>>> users_;
};

}  // namespace

std::optional<std::vector<Pace>> slowest_paces(const Banding& banding) { return Pacer(banding).run(); }

Pace even_pace(const Banding& banding, std::vector<Pace> slowest, int64_t count) {
  Pace pace;
  for (Pace& group : slowest) {
    int64_t factor = 1, common = granule;
    for (const auto& [member, step] : group.positions) {
      factor = std::max(factor, ceil_div(ceil_div(banding.sweeps.at(member).size, count), step));
      common = std::gcd(common, step);
    }
    scale(group, factor * common >= granule * fewest_granules ? round_up(factor, granule / common) : factor);
    pace.positions.merge(group.positions);
    pace.bytes.merge(group.bytes);
  }
  for (const auto& [position, step] : pace.positions)
    pace.rounds = std::max(pace.rounds, ceil_div(banding.sweeps.at(position).size, step));
  return pace;
}

Pace uneven_pace(const Banding& banding, int64_t count) {
  Pace pace{.rounds = count};
  for (const auto& [position, sweep] : banding.sweeps) {
    const Tensor& output = sweep.node.outputs[0];
    const auto period = banding.periods.find(output.storage().get());
    if (period == banding.periods.end()) continue;
    // Whole vectors, for the copies to and from slots.
    pace.bytes[period->first] = round_up(ceil_div(period->second, count), input_alignment);
  }
  return pace;
}

}  // namespace snug::detail
