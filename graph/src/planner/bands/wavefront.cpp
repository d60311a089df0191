// Finds the phases of a step in bands, and the rounds of each.

#include "planner/bands/wavefront.h"

#include <numeric>
#include <utility>

namespace snug::detail {
namespace {

const Storage* output_of(const Node& node) { return node.outputs[0].storage().get(); }

std::vector<Phase> split_into_phases(const Ir& ir, const Banding& banding) {
  std::vector<Phase> phases(1);
  StorageSet read, written;
  for (size_t position = 0; position < ir.nodes.size(); ++position) {
    const Node& node = ir.nodes[position];
    const bool is_banded = banding.sweeps.contains(position), is_end = node.op == end_of_phase().op;
    const bool must_wait = is_ordered(node) || conflicts(node, [&](const Tensor& t, bool as_output) {
                             return (as_output ? written : read).contains(t.storage().get());
                           });
    if (is_end || (is_banded && must_wait)) {
      phases.emplace_back();
      read = written = {};
    }
    if (is_end) continue;
    Phase& phase = phases.back();
    (is_banded ? phase.banded : must_wait ? phase.after : phase.before).push_back(position);
    if (!is_banded && !must_wait) continue;
    for_each_addressed(node, [&](const Tensor& t, bool is_output) {
      if (!banding.periods.contains(t.storage().get()))
        (is_output ? written : read).insert(t.storage().get());
    });
  }
  return phases;
}

bool drop_split_writers(const Ir& ir, const std::vector<Phase>& phases, Banding& banding) {
  const size_t before = banding.periods.size();
  StorageMap<const Phase*> written_in;
  for (const Phase& phase : phases) {
    for (const size_t position : phase.banded) {
      const Storage* const storage = output_of(ir.nodes[position]);
      if (written_in.try_emplace(storage, &phase).first->second != &phase) banding.periods.erase(storage);
    }
  }
  return banding.periods.size() < before;
}

/// For each of `Banding::originals`: the bytes by which it and its repeats all run ahead of their shares.
using Leads = StorageMap<int64_t>;

/// Makes the rounds of one phase.
class Rounds {
 public:
  Rounds(const Wavefront& wavefront, const Phase& phase, Leads& leads) : wavefront_(wavefront) {
    for (const size_t position : phase.banded) {
      const Sweep& sweep = wavefront.banding.sweeps.at(position);
      members_.push_back({sweep, wavefront.pace.is_even() ? wavefront.pace.positions.at(position) : 0});
      const auto period = wavefront.banding.periods.find(output_of(sweep.node));
      if (period == wavefront.banding.periods.end()) continue;
      Made& made = made_[period->first];
      made.last_writer = members_.size() - 1;
      if (const auto original = wavefront.banding.originals.find(period->first);
          original != wavefront.banding.originals.end())
        made.lead = &leads[original->second];
      made.grain = std::lcm(made.grain, period->second / sweep.size);
    }
  }

  std::vector<Round> run() && {
    std::vector<Round> rounds;
    for (int64_t number = 0; has_work(number); number += rounds.back().repeats) {
      Round& round = rounds.emplace_back(advance(number));
      const int64_t more = further_repeats(round);
      round.repeats += more;
      for (Member& member : members_) member.done += member.is_busy() ? more * member.step : 0;
      for (auto& [storage, made] : made_) made.end += more * (made.end - round.stretches.at(storage).start);
    }
    return rounds;
  }

 private:
  struct Member {
    const Sweep& sweep;
    /// 0 at an uneven pace.
    int64_t step;
    /// The positions of its band in the latest round.
    int64_t first = 0;
    int64_t done = 0;

    bool is_busy() const { return first < done; }
  };
  /// A temporary that the phase writes.
  struct Made {
    /// Its writers stop at multiples of this.
    int64_t grain = 1;
    size_t last_writer = 0;
    /// It rises to what the readers need.
    int64_t* lead = nullptr;
    int64_t end = 0;
  };

  ByteRange to_store(const Storage* storage, int64_t number) const {
    return wavefront_.kept.contains(storage) ? wavefront_.share_of_round(*storage, number) : ByteRange();
  }

  bool has_work(int64_t number) const {
    return std::ranges::any_of(members_, [](const Member& m) { return m.done < m.sweep.size; }) ||
           std::ranges::any_of(made_,
                               [&](const auto& made) { return to_store(made.first, number).size() > 0; });
  }

  int64_t end_of_share(const Member& member, int64_t number) const {
    const int64_t size = member.sweep.size, rounds = wavefront_.pace.rounds;
    if (member.step > 0) return std::min(checked_mul(member.step, number + 1), size);
    return size / rounds * (number + 1) + size % rounds * (number + 1) / rounds;
  }

  /// Each node does its share of the round, and more if its readers need that.
  Round advance(int64_t number) {
    Round round{.number = number, .bands = std::vector<Node>(members_.size())};
    round.positions.resize(members_.size());
    for (const auto& [storage, made] : made_)
      round.stretches[storage] = {to_store(storage, number), made.end};
    for (size_t i = members_.size(); i-- > 0;) {
      Member& member = members_[i];
      int64_t end = end_of_share(member, number);
      if (const auto found = made_.find(output_of(member.sweep.node)); found != made_.end()) {
        Made& made = found->second;
        auto& [held, start] = round.stretches.at(found->first);
        const int64_t period = wavefront_.banding.periods.at(found->first),
                      pitch = period / member.sweep.size;
        if (i == made.last_writer) {
          int64_t lead = std::max<int64_t>(held.end - end * pitch, 0);
          if (made.lead != nullptr) lead = *made.lead = std::max(*made.lead, lead);
          made.end = round_up(std::clamp(end * pitch + lead, start, period), made.grain);
          held = held.hull({start, made.end});
        }
        end = made.end / pitch;
      }
      member.first = std::exchange(member.done, std::max(member.done, end));
      if (!member.is_busy()) continue;
      round.positions[i] = {member.first, member.done};
      round.bands[i] = member.sweep.band(member.first, member.done);
      for (const Tensor& t : round.bands[i].inputs) {
        if (const auto read = round.stretches.find(t.storage().get()); read != round.stretches.end())
          read->second.held = read->second.held.hull(wavefront_.range_of(round.bands[i], *t.storage()));
      }
    }
    return round;
  }

  /// Whether everything that is not finished has moved at its pace. A first band is unlike the others, as it
  /// sets the totals.
  bool is_steady(const Round& round) const {
    const auto keeps_pace = [](const Member& m) {
      return m.is_busy() ? m.first > 0 && m.done - m.first == m.step : m.done == m.sweep.size;
    };
    const auto grows_at_pace = [&](const auto& made) {
      const auto& [held, start] = round.stretches.at(made.first);
      return held.size() == 0 || made.second.end - start == wavefront_.pace.bytes.at(made.first);
    };
    return std::ranges::any_of(members_, &Member::is_busy) && std::ranges::all_of(members_, keeps_pace) &&
           std::ranges::all_of(made_, grows_at_pace);
  }

  /// How a member's band has moved so many rounds on, if it is the same otherwise.
  std::optional<Shifts> shifts_after(const Round& round, size_t i, int64_t rounds) const {
    const Member& member = members_[i];
    const int64_t first = member.first + rounds * member.step, end = first + member.step;
    if (end > member.sweep.size) return {};
    const Node& band = round.bands[i];
    const Node later = member.sweep.band(first, end);
    std::optional<Shifts> shifts = shifts_between(band, later, /*may_drift=*/true);
    const Node rest = end < member.sweep.size ? member.sweep.band(end, member.sweep.size) : Node();
    for (size_t input = 0; shifts && input < band.inputs.size(); ++input) {
      const Storage& storage = *band.inputs[input].storage();
      const auto pace = wavefront_.pace.bytes.find(&storage);
      if (pace == wavefront_.pace.bytes.end()) continue;
      // A view that goes from period to period has a shift, but its range has none.
      const int64_t moved =
          wavefront_.range_of(later, storage).first - wavefront_.range_of(band, storage).first;
      if (moved != rounds * pace->second || moved != (*shifts)[input]) return {};
      // A loop leaves only its last halo, and a reflection at the far edge may reach further back.
      const auto read = round.stretches.find(&storage);
      if (rest.op && read != round.stretches.end() &&
          wavefront_.range_of(rest, storage).first < read->second.held.first + (rounds + 1) * pace->second)
        return {};
    }
    return shifts;
  }

  /// The rounds after this one that are like it. Only an edge or a steady drift makes a band differ, so those
  /// between two that are alike need no look.
  int64_t further_repeats(Round& round) const {
    if (!is_steady(round)) return 0;
    int64_t more = INT64_MAX;
    round.shifts.resize(members_.size());
    for (size_t i = 0; i < members_.size(); ++i) {
      const Member& member = members_[i];
      if (!member.is_busy()) continue;
      std::optional<Shifts> shifts = shifts_after(round, i, 1);
      if (!shifts) return 0;
      const auto is_alike = [&](int64_t rounds) {
        Shifts expected = *shifts;
        for (int64_t& shift : expected) shift *= rounds;
        return shifts_after(round, i, rounds) == expected;
      };
      more = std::min(more, (member.sweep.size - member.done) / member.step);
      for (int64_t alike = 1, tried = more; alike < more; tried = (alike + more + 1) / 2) {
        if (is_alike(tried)) {
          alike = tried;
        } else {
          more = tried - 1;
        }
      }
      round.shifts[i] = std::move(*shifts);
    }
    return more;
  }

  const Wavefront& wavefront_;
  std::vector<Member> members_;
  StorageMap<Made> made_;
};

}  // namespace

Node end_of_phase() {
  static const auto op = std::make_shared<const Marker>("the end of a phase");
  return {{}, op};
}

std::vector<Phase> phases_of(const Ir& ir, Banding& banding) {
  std::vector<Phase> phases = split_into_phases(ir, banding);
  while (drop_split_writers(ir, phases, banding)) phases = split_into_phases(ir, banding);
  return phases;
}

Wavefront::Wavefront(const Ir& ir, const Banding& of_step, std::vector<Phase> without_rounds, Pace given)
    : banding(of_step), phases(std::move(without_rounds)), pace(std::move(given)) {
  StorageMap<const Phase*> first_use;
  for (const Phase& phase : phases) {
    for (const size_t position : phase.banded) {
      for_each_addressed(ir.nodes[position], [&](const Tensor& t, bool /*is_output*/) {
        const Storage* const storage = t.storage().get();
        if (banding.periods.contains(storage) &&
            first_use.try_emplace(storage, &phase).first->second != &phase)
          kept.insert(storage);
      });
    }
  }
  Leads leads, before;
  do {
    before = leads;
    for (Phase& phase : phases) phase.rounds = Rounds(*this, phase, leads).run();
  } while (leads != before);
}

ByteRange Wavefront::range_of(const Node& band, const Storage& storage) const {
  return range_in_period(band, storage, banding.periods.at(&storage)).value();
}

ByteRange Wavefront::share_of_round(const Storage& storage, int64_t number) const {
  const int64_t period = banding.periods.at(&storage), bytes = pace.bytes.at(&storage);
  return {std::min(number * bytes, period), std::min((number + 1) * bytes, period)};
}

}  // namespace snug::detail
